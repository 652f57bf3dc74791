//! Presents the files of one image, such as a DICOM series, as one blob by concatenating them.

use std::path::Path;
use std::sync::Arc;

use super::blob::Blob;
use super::source::{BlobReader, Version};
use crate::Result;

struct Concatenation {
    members: Arc<[Blob]>,
    /// The offset at which each member ends.
    ends: Vec<u64>,
}

/// Concatenates `members`, which must not be empty. The identity does not depend on `path`.
pub fn concatenate(path: &Path, members: Vec<Blob>) -> Result<Blob> {
    let add = |end: &mut u64, member: &Blob| {
        *end = end.saturating_add(member.len());
        Some(*end)
    };
    let ends = members.iter().scan(0, add).collect();
    let members: Arc<[Blob]> = members.into();
    Ok(Blob::new(path, Box::new(Concatenation { members: members.clone(), ends }))?
        .with_members(members))
}

impl BlobReader for Concatenation {
    fn version(&self) -> Version {
        let first = self.members[0].identity();
        let size = self.ends[self.ends.len() - 1];
        Version { device: first.device, size, modified: 0, digest: 0, lasting_digest: 0 }
    }

    fn read(&self, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        while !out.is_empty() {
            let number = self.ends.partition_point(|&end| end <= offset);
            let member = &self.members[number];
            let left = self.ends[number] - offset;
            let (now, later) = out.split_at_mut(left.min(out.len() as u64) as usize);
            member.read(member.len() - left, now)?;
            offset += now.len() as u64;
            out = later;
        }
        Ok(())
    }

    fn is_unchanged(&self) -> bool {
        self.members.iter().all(|member| member.check_unchanged().is_ok())
    }

    fn is_at_path(&self, _: &Path) -> bool {
        self.members.iter().all(|member| member.check_path().is_ok())
    }

    fn is_deleted(&self) -> bool {
        self.members.iter().any(Blob::is_deleted)
    }
}
