//! Files that appear whole or not at all.

use std::fs::{File, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use tempfile::{NamedTempFile, TempPath};

/// How the names of unfinished files end.
pub const PARTIAL_SUFFIX: &str = ".partial";

/// Fills a new file beside `path`, and renames it once it is safely on disk.
///
/// A file that is replaced passes on its permissions. A read-only one is refused.
pub fn write<E: From<io::Error>>(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<(), E>,
) -> Result<(), E> {
    let (file, name) = begin(path)?;
    let mut output = BufWriter::with_capacity(1 << 16, &file);
    fill(&mut output)?;
    output.flush()?;
    drop(output);
    file.sync_all()?;
    let name = name.map_or_else(|| nameless::link(&file, path), Ok)?;
    Ok(name.persist(path).map_err(io::Error::from)?)
}

/// Fails now if `path` could not be written later.
pub fn check(path: &Path) -> io::Result<()> {
    begin(path).map(drop)
}

/// The unfinished file, and its name if it needs one. One without a name is gone however the process ends.
fn begin(path: &Path) -> io::Result<(File, Option<TempPath>)> {
    let permissions = replaced_permissions(path)?;
    let (file, name) = match nameless::create(path) {
        Some(file) => (file, None),
        None => named(path).map(NamedTempFile::into_parts).map(|(file, name)| (file, Some(name)))?,
    };
    // Some file systems have no permissions to set.
    let _ = permissions.map(|permissions| file.set_permissions(permissions));
    Ok((file, name))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn replaced_permissions(path: &Path) -> io::Result<Option<Permissions>> {
    let folder = folder_of(path);
    match path.metadata() {
        _ if !folder.is_dir() => Err(io::Error::other(format!("the folder {} does not exist", folder.display()))),
        Ok(old) if !old.is_file() => Err(io::Error::other("this exists and is not a file")),
        Ok(old) if old.permissions().readonly() || is_denied(path) => {
            Err(io::Error::new(io::ErrorKind::PermissionDenied, "this exists and is read-only"))
        }
        old => Ok(old.ok().map(|old| old.permissions())),
    }
}

/// A rename asks only the folder, so it would also replace a file that only its owner may write.
fn is_denied(path: &Path) -> bool {
    File::options().write(true).open(path).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// How the names of the unfinished files for `path` start.
fn prefix(path: &Path) -> String {
    format!(".{:016x}.", BuildHasherDefault::<DefaultHasher>::default().hash_one(path.file_name()))
}

fn with_hidden_name<T>(path: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(&prefix(path)).suffix(PARTIAL_SUFFIX).make_in(folder_of(path), make)
}

/// A hidden file, locked while it is in use, so that the next writer can tell and remove one that was abandoned.
fn named(path: &Path) -> io::Result<NamedTempFile> {
    let prefix = prefix(path);
    for entry in folder_of(path).read_dir().into_iter().flatten().flatten() {
        let is_ours = entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes());
        if is_ours && File::options().write(true).open(entry.path()).is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
    // Created by hand so that it gets the permissions of an ordinary file, not those of a secret.
    let partial = with_hidden_name(path, |path| File::create_new(path))?;
    let _ = partial.as_file().try_lock();
    Ok(partial)
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::*;

    pub fn create(path: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let open = || rustix::fs::open(folder_of(path), flags, Mode::from_raw_mode(0o666)).ok().map(File::from);
        // Naming such a file can fail too, which must not come out after the work.
        link(&open()?, path).ok().and_then(|_trial| open())
    }

    /// Gives the file a hidden name beside `path`, since a link cannot take the place of another file.
    pub fn link(file: &File, path: &Path) -> io::Result<TempPath> {
        let source = format!("/proc/self/fd/{}", file.as_raw_fd());
        let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        with_hidden_name(path, link).map(NamedTempFile::into_temp_path)
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::*;

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<TempPath> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_leaves_the_earlier_file_and_nothing_else() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("result");
        std::fs::write(&path, "earlier")?;
        let error = write(&path, |output| {
            output.write_all(&[0; 100_000])?;
            Err(io::Error::from(io::ErrorKind::StorageFull))
        });
        assert_eq!(error.unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(std::fs::read_to_string(&path)?, "earlier");
        assert_eq!(folder.path().read_dir()?.count(), 1);
        Ok(())
    }

    #[test]
    fn an_abandoned_file_is_removed_and_one_in_use_is_not() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("result");
        let in_use = named(&path)?;
        let abandoned = named(&path)?.into_temp_path().keep()?;
        named(&path)?;
        assert!(in_use.path().exists() && !abandoned.exists());
        Ok(())
    }

    #[test]
    fn a_kill_would_leave_nothing_where_files_can_be_nameless() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("result");
        let expected = usize::from(nameless::create(&path).is_none());
        write(&path, |_| folder.path().read_dir().map(|files| assert_eq!(files.count(), expected)))
    }

    #[test]
    #[cfg(unix)]
    fn permissions_are_kept_and_respected() -> io::Result<()> {
        use std::os::unix::fs::PermissionsExt;

        let folder = tempfile::tempdir()?;
        let path = folder.path().join("result");
        std::fs::write(&path, "first")?;
        std::fs::set_permissions(&path, Permissions::from_mode(0o660))?;
        write(&path, |output| output.write_all(b"second"))?;
        assert_eq!(path.metadata()?.permissions().mode() & 0o777, 0o660);

        std::fs::set_permissions(&path, Permissions::from_mode(0o444))?;
        let error = write(&path, |output| output.write_all(b"third")).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::PermissionDenied);
        assert_eq!(std::fs::read_to_string(&path)?, "second");
        Ok(())
    }
}
