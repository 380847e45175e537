//! Allocation, copies and fills.

use super::*;
use crate::memory::{allocation, CAPACITY};

/// Where the calls without a stream run.
const DEFAULT: Handle = std::ptr::null_mut();

extern "C" {
    fn malloc(len: usize) -> Handle;
    fn free(pointer: Handle);
}

impl Device {
    /// An empty range needs no valid address.
    pub fn span(&mut self, address: u64, len: usize) -> Result<&mut [u8]> {
        if len == 0 {
            return Ok(&mut []);
        }
        self.heap.bytes(address, len)
    }

    fn allocate(&mut self, len: usize) -> Result<u64> {
        need_context()?;
        self.stats.add("allocations", 1);
        if len == 0 {
            return Ok(0);
        }
        self.heap.allocate(len)
    }

    fn allocate_on(&mut self, len: usize, stream: Handle) -> Result<u64> {
        let address = self.allocate(len)?;
        self.transfer(stream, len, [(address, true)])?;
        Ok(address)
    }

    fn transfer<const N: usize>(&mut self, stream: Handle, len: usize, uses: [(u64, bool); N]) -> Result {
        self.queue(
            stream,
            uses.into_iter().filter(|_| len > 0).map(|(address, is_write)| (allocation(address), is_write)),
        )
    }

    fn release(&mut self, address: u64, stream: Handle) -> Result {
        if address == 0 {
            return Ok(());
        }
        self.transfer(stream, 1, [(address, true)])?;
        self.streams.forget(allocation(address));
        self.heap.free(address)
    }

    unsafe fn upload(&mut self, to: u64, from: *const u8, len: usize, stream: Handle) -> Result {
        self.transfer(stream, len, [(to, true)])?;
        self.stats.add("htod_copies", 1);
        self.stats.add("htod_bytes", len);
        self.span(to, len)?.as_mut_ptr().copy_from(from, len);
        Ok(())
    }

    unsafe fn download(&mut self, to: *mut u8, from: u64, len: usize, stream: Handle) -> Result {
        self.transfer(stream, len, [(from, false)])?;
        // A copy to pageable memory returns only when it is done.
        self.wait_for(stream);
        crate::trace(format_args!("read back {len} bytes"));
        self.stats.add("dtoh_copies", 1);
        self.stats.add("dtoh_bytes", len);
        to.copy_from(self.span(from, len)?.as_ptr(), len);
        Ok(())
    }

    fn copy(&mut self, to: u64, from: u64, len: usize, stream: Handle) -> Result {
        self.transfer(stream, len, [(from, false), (to, true)])?;
        self.stats.add("dtod_copies", 1);
        if to != from && to.abs_diff(from) < len as u64 {
            fail!(InvalidValue, "source and destination overlap");
        }
        let bytes = self.span(from, len)?.to_vec();
        self.span(to, len)?.copy_from_slice(&bytes);
        Ok(())
    }

    fn fill<const N: usize>(&mut self, to: u64, value: [u8; N], count: usize, stream: Handle) -> Result {
        self.transfer(stream, count, [(to, true)])?;
        self.stats.add("memsets", 1);
        self.span(to, count * N)?.chunks_exact_mut(N).for_each(|cell| cell.copy_from_slice(&value));
        Ok(())
    }
}

api! { driver_status, device;
    fn cuMemAlloc_v2(out: *mut u64, len: usize) {
        if len == 0 {
            fail!(InvalidValue, "zero bytes");
        }
        *out = device.allocate(len)?;
    }
    fn cuMemAllocAsync(out: *mut u64, len: usize, stream: Handle) { *out = device.allocate_on(len, stream)? }
    fn cuMemAllocFromPoolAsync(out: *mut u64, len: usize, pool: Handle, stream: Handle) { *out = device.allocate_on(len, stream)? }
    fn cuMemFree_v2(address: u64) { device.streams.wait_for_all(); device.release(address, DEFAULT)? }
    fn cuMemFreeAsync(address: u64, stream: Handle) { device.release(address, stream)? }
    fn cuMemGetInfo_v2(unused: *mut usize, total: *mut usize) { (*unused, *total) = (CAPACITY - device.heap.used, CAPACITY) }
    fn cuMemHostAlloc(out: *mut Handle, len: usize, flags: u32) { *out = malloc(len) }
    fn cuMemAllocHost_v2(out: *mut Handle, len: usize) { *out = malloc(len) }
    fn cuMemFreeHost(pointer: Handle) { free(pointer) }

    fn cuMemcpyHtoD_v2(to: u64, from: *const u8, len: usize) { device.upload(to, from, len, DEFAULT)? }
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, len: usize, stream: Handle) { device.upload(to, from, len, stream)? }
    fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, len: usize) { device.download(to, from, len, DEFAULT)? }
    fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, len: usize, stream: Handle) { device.download(to, from, len, stream)? }
    fn cuMemcpyDtoD_v2(to: u64, from: u64, len: usize) { device.copy(to, from, len, DEFAULT)? }
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: Handle) { device.copy(to, from, len, stream)? }
    fn cuMemcpyPeerAsync(to: u64, _: Handle, from: u64, _: Handle, len: usize, stream: Handle) { device.copy(to, from, len, stream)? }

    fn cuMemsetD8_v2(to: u64, value: u8, count: usize) { device.fill(to, [value], count, DEFAULT)? }
    fn cuMemsetD8Async(to: u64, value: u8, count: usize, stream: Handle) { device.fill(to, [value], count, stream)? }
    fn cuMemsetD16_v2(to: u64, value: u16, count: usize) { device.fill(to, value.to_le_bytes(), count, DEFAULT)? }
    fn cuMemsetD16Async(to: u64, value: u16, count: usize, stream: Handle) { device.fill(to, value.to_le_bytes(), count, stream)? }
    fn cuMemsetD32_v2(to: u64, value: u32, count: usize) { device.fill(to, value.to_le_bytes(), count, DEFAULT)? }
    fn cuMemsetD32Async(to: u64, value: u32, count: usize, stream: Handle) { device.fill(to, value.to_le_bytes(), count, stream)? }
}
