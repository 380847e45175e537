//! The device, contexts, streams and events.

use super::*;
use crate::memory::CAPACITY;
use crate::streams::Clock;
use std::time::Instant;

pub const DEFAULT_SHARED: usize = 48 << 10;

pub fn shared_limit() -> usize {
    (if CONFIG.sm == 90 { 227 } else { 163 }) << 10
}

/// By `CUdevice_attribute` number.
fn attribute(which: u32) -> Result<i32> {
    Ok(match which {
        1..=3 => 1024,                      // threads per block, block x and y
        4 => 64,                            // block z
        5 | 11 => i32::MAX,                 // grid x, pitch
        6 | 7 => 65535,                     // grid y and z
        8 => DEFAULT_SHARED as i32,         // shared memory per block
        9 | 12 | 82 => 65536,               // constant memory, registers per block and per SM
        10 | 106 => 32,                     // warp size, blocks per SM
        13 | 36 => 1_000_000,               // clock rates
        16 => MULTIPROCESSORS as i32,       // SMs
        37 => 5120,                         // memory bus width
        38 => 40 << 20,                     // L2
        39 => 2048,                         // threads per SM
        75 => CONFIG.sm as i32 / 10,        // compute capability, major
        81 => shared_limit() as i32 + 1024, // shared memory per SM
        97 => shared_limit() as i32,        // shared memory per block, opted in
        111 => 1024,                        // shared memory reserved per block
        31 | 41 | 78 | 95 | 115 => 1,       // concurrent kernels, unified addressing, priorities, cooperative, pools
        17..=20 | 32..=35 | 50 | 76 | 83 | 88 | 89 | 102 | 120 | 127 => 0,
        _ => fail!(NotSupported, "device attribute {which} is not implemented"),
    })
}

fn only_device(ordinal: i32) -> Result {
    if ordinal != 0 {
        fail!(InvalidDevice, "there is one device, and {ordinal} is not it");
    }
    Ok(())
}

fn describe(code: u32) -> *const c_char {
    match LAST_FAULT.with_borrow(|last| *last) {
        Some((last, text)) if last == code => text.as_ptr(),
        _ => c"ptxsim: see standard error".as_ptr(),
    }
}

struct Event {
    time: Instant,
    clock: Clock,
}

/// Contexts and memory pools carry no state, so any non-null handle will do.
const HANDLE: Handle = 0x100 as Handle;

api! { driver_status, device;
    fn cuInit(flags: u32) {}
    fn cuDriverGetVersion(out: *mut i32) { *out = 13000 }
    fn cuGetErrorName(code: u32, out: *mut *const c_char) { *out = describe(code) }
    fn cuGetErrorString(code: u32, out: *mut *const c_char) { *out = describe(code) }

    fn cuDeviceGetCount(out: *mut i32) { *out = 1 }
    fn cuDeviceGet(out: *mut i32, ordinal: i32) { only_device(ordinal)?; *out = 0 }
    fn cuDeviceGetAttribute(out: *mut i32, which: u32, ordinal: i32) { *out = attribute(which)? }
    fn cuDeviceTotalMem_v2(out: *mut usize, ordinal: i32) { *out = CAPACITY }
    fn cuDeviceGetUuid_v2(out: *mut [u8; 16], ordinal: i32) { *out = *b"ptxsim-simulated" }
    fn cuDeviceGetName(out: *mut u8, len: i32, ordinal: i32) {
        let name = format!("ptxsim (simulated sm_{})", CONFIG.sm);
        let len = name.len().min(len.max(1) as usize - 1);
        out.copy_from(name.as_ptr(), len);
        *out.add(len) = 0;
    }
    fn cuDeviceGetDefaultMemPool(out: *mut Handle, ordinal: i32) { *out = HANDLE }
    fn cuDeviceGetMemPool(out: *mut Handle, ordinal: i32) { *out = HANDLE }
    fn cuMemPoolSetAttribute(pool: Handle, which: u32, value: Handle) {}
    fn cuMemPoolTrimTo(pool: Handle, keep: usize) {}

    fn cuDevicePrimaryCtxRetain(out: *mut Handle, ordinal: i32) { only_device(ordinal)?; *out = HANDLE }
    fn cuDevicePrimaryCtxRelease_v2(ordinal: i32) {}
    fn cuCtxGetCurrent(out: *mut usize) { *out = CONTEXT.get() }
    fn cuCtxSetCurrent(context: usize) { CONTEXT.set(context) }
    fn cuCtxGetDevice(out: *mut i32) { need_context()?; *out = 0 }
    fn cuCtxSetFlags(flags: u32) {}
    fn cuCtxSetLimit(which: u32, value: usize) {}
    fn cuCtxSetCacheConfig(config: u32) {}
    fn cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32) { (*least, *greatest) = (0, -5) }
    fn cuCtxSynchronize() { device.stats.add("synchronisations", 1); device.streams.wait_for_all() }

    fn cuStreamCreate(out: *mut usize, flags: u32) { *out = CREATED_STREAMS + device.streams.create(flags & 1 == 0) }
    fn cuStreamCreateWithPriority(out: *mut usize, flags: u32, priority: i32) {
        *out = CREATED_STREAMS + device.streams.create(flags & 1 == 0);
    }
    fn cuStreamDestroy_v2(stream: Handle) {}
    fn cuStreamQuery(stream: Handle) { device.wait_for(stream) }
    fn cuStreamSynchronize(stream: Handle) { device.stats.add("synchronisations", 1); device.wait_for(stream) }
    fn cuStreamWaitEvent(stream: Handle, event: *const Event, flags: u32) {
        let stream = device.stream(stream);
        device.streams.queue(stream, Some(&(*event).clock));
    }
    fn cuStreamIsCapturing(stream: Handle, out: *mut u32) { *out = 0 }

    fn cuEventCreate(out: *mut *mut Event, flags: u32) {
        device.stats.add("events_created", 1);
        *out = Box::into_raw(Box::new(Event { time: Instant::now(), clock: Clock::default() }));
    }
    fn cuEventDestroy_v2(event: *mut Event) { drop(Box::from_raw(event)) }
    fn cuEventRecord(event: *mut Event, stream: Handle) {
        let stream = device.stream(stream);
        *event = Event { time: Instant::now(), clock: device.streams.queue(stream, None).clone() };
    }
    fn cuEventQuery(event: *const Event) { device.streams.wait_for(&(*event).clock) }
    fn cuEventSynchronize(event: *const Event) {
        device.stats.add("synchronisations", 1);
        device.streams.wait_for(&(*event).clock);
    }
    fn cuEventElapsedTime_v2(out: *mut f32, start: *const Event, end: *const Event) {
        *out = ((*end).time - (*start).time).as_secs_f32() * 1e3;
    }
}
