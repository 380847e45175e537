//! Files that appear whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use tempfile::NamedTempFile;

/// How the names of unfinished files end.
pub const PARTIAL_SUFFIX: &str = ".partial";

/// Fills a hidden file beside `path`, and renames it once it is safely on disk.
pub fn write<E: From<io::Error>>(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<(), E>,
) -> Result<(), E> {
    let partial = partial_file(path)?;
    let mut output = BufWriter::with_capacity(1 << 16, partial.as_file());
    fill(&mut output)?;
    output.flush()?;
    drop(output);
    partial.as_file().sync_all()?;
    partial.persist(path).map_err(|failure| failure.error)?;
    Ok(())
}

/// Fails now if `path` could not be written later.
pub fn check(path: &Path) -> io::Result<()> {
    partial_file(path).map(drop)
}

fn partial_file(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if !folder.is_dir() {
        return Err(io::Error::other(format!("the folder {} does not exist", folder.display())));
    }
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("this exists and is not a file"));
    }
    // Created by hand so that it gets the permissions of an ordinary file, not those of a secret.
    tempfile::Builder::new().prefix(".").suffix(PARTIAL_SUFFIX).make_in(folder, |path| File::create_new(path))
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
}
