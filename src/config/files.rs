//! Reads the files of one configuration, and tells later whether any of them has changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::libc::{EMFILE, ENFILE};

/// Content is compared, not times: a mounted ConfigMap changes by a swap of symlinks.
#[derive(Default, PartialEq)]
pub struct Files {
    folder: PathBuf,
    seen: BTreeMap<PathBuf, Option<Vec<u8>>>,
}

impl Files {
    pub(super) fn start_at(&mut self, folder: &Path) {
        self.folder = folder.into();
    }

    pub fn bytes(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        let path = self.folder.join(path);
        let content = fs::read(&path);
        self.seen.insert(path, content.as_ref().ok().cloned());
        content
    }

    pub fn text(&mut self, path: &Path) -> io::Result<String> {
        let text = String::from_utf8(self.bytes(path)?).map_err(io::Error::other)?;
        Ok(text.trim_start_matches('\u{feff}').into())
    }

    /// A token or password, without the line end that editors and `echo` add.
    pub fn secret(&mut self, path: &Path) -> Result<String, String> {
        // The message leaves the path out: people paste the secret itself in its place.
        match self.text(path) {
            Ok(text) => Ok(text.trim_end_matches(['\r', '\n']).into()),
            Err(error) => Err(format!(
                "cannot be read: {error}; it takes the path of a file"
            )),
        }
    }

    /// The same files, as they are now.
    pub fn read_again(&self) -> Self {
        let seen = self
            .seen
            .keys()
            .map(|path| (path.clone(), fs::read(path).ok()))
            .collect();
        Self {
            folder: self.folder.clone(),
            seen,
        }
    }

    pub fn have_changed(&self) -> bool {
        self.seen
            .iter()
            .any(|(path, content)| match fs::read(path) {
                // Running out of descriptors says nothing about the file.
                Err(error) if matches!(error.raw_os_error(), Some(EMFILE | ENFILE)) => false,
                now => now.ok() != *content,
            })
    }
}

/// The lines of a file of tokens or keys that are neither blank nor comments, with their numbers.
pub fn secrets_in(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}
