//! A handle to a slide or a volume.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use tilecache_protocol::message::{Question, Reply};
use tilecache_protocol::{Error, ErrorKind, Fingerprint, ImageInfo, ImageKind, Result};

use crate::client::{file_call, unexpected_reply};
use crate::connection::Connection;
use crate::wait::{Outcome, Patience};

/// The first byte of a saved handle.
const FORMAT: u8 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Handle {
    path: OsString,
    fingerprint: Fingerprint,
    info: ImageInfo,
    mpp: Option<[f64; 2]>,
    /// For a mask, the slide whose coordinates it is read in.
    frame: Option<Box<ImageInfo>>,
}

/// An open slide or volume: a path, a fingerprint and the geometry. It holds no descriptor and
/// belongs to no client, so it is cheap to keep, and it outlives daemons.
#[derive(Clone, Debug)]
pub struct Image(Arc<(Handle, AtomicU64)>);

impl Image {
    /// `id` is a hint: what some daemon last called the file.
    pub(crate) fn new(
        path: PathBuf,
        fingerprint: Fingerprint,
        info: ImageInfo,
        id: u64,
    ) -> Result<Self> {
        Self::of(Handle { path: path.into(), fingerprint, mpp: info.mpp, info, frame: None }, id)
    }

    fn of(handle: Handle, id: u64) -> Result<Self> {
        if !handle.info.is_consistent()
            || handle.frame.as_ref().is_some_and(|frame| !frame.is_consistent())
        {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("{}: its geometry is impossible", handle.path.display()),
            ));
        }
        Ok(Self(Arc::new((handle, id.into()))))
    }

    /// The file's absolute path.
    pub fn path(&self) -> &Path {
        Path::new(&self.0.0.path)
    }

    /// The geometry and the type of the pixels.
    #[inline]
    pub fn info(&self) -> &ImageInfo {
        &self.0.0.info
    }

    /// Micrometres per level-0 pixel, in x and y.
    pub fn mpp(&self) -> Option<[f64; 2]> {
        self.0.0.mpp
    }

    /// The same image, with `mpp` in place of what its file says.
    pub fn with_mpp(&self, mpp: f64) -> Result<Self> {
        Self::of(Handle { mpp: Some([positive_mpp(mpp)?; 2]), ..self.0.0.clone() }, self.id())
    }

    /// The same image as a label mask of `slide`. It takes the slide's locations, levels and mpp,
    /// whatever its own size, is never interpolated, and is zero outside.
    pub fn as_mask_of(&self, slide: &Self) -> Result<Self> {
        self.expect(ImageKind::Slide)?;
        slide.expect(ImageKind::Slide)?;
        Self::of(
            Handle {
                mpp: slide.mpp(),
                frame: Some(Box::new(slide.info().clone())),
                ..self.0.0.clone()
            },
            self.id(),
        )
    }

    /// Fails unless the image is of this kind.
    pub fn expect(&self, kind: ImageKind) -> Result<()> {
        match self.info().kind {
            found if found == kind => Ok(()),
            ImageKind::Slide => {
                Err(self.invalid("it is a slide, not a volume: use `open` and `read_region`"))
            }
            ImageKind::Volume => {
                Err(self.invalid("it is a volume, not a slide: use `open_volume` and `read`"))
            }
        }
    }

    /// Saves the handle, for another process or host.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(&(FORMAT, &self.0.0, self.id())).expect("handles always serialise")
    }

    /// Restores a saved handle, without touching the file or a daemon.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match postcard::from_bytes(bytes) {
            Ok((FORMAT, handle, id)) => Self::of(handle, id),
            _ => Err(Error::invalid("these bytes are no saved tilecache handle")),
        }
    }

    /// The geometry that locations and levels refer to.
    #[inline]
    pub(crate) fn frame(&self) -> &ImageInfo {
        self.0.0.frame.as_deref().unwrap_or(self.info())
    }

    #[inline]
    pub(crate) fn is_mask(&self) -> bool {
        self.0.0.frame.is_some()
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        self.0.0.fingerprint
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.0.1.load(Relaxed)
    }

    pub(crate) fn invalid(&self, message: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{}: {message}", self.path().display()))
    }

    /// Learns this daemon's id for the file. The inner error says why the file cannot be had.
    pub(crate) fn bind(
        &self,
        connection: &mut Connection,
        patience: &mut Patience,
    ) -> Outcome<Result<()>> {
        let reply = connection
            .call(&file_call(self.path(), Some(self.fingerprint()), Question::Open), patience)?;
        Ok(reply.and_then(|reply| match reply {
            Reply::Opened(id, _, info) if has_same_tiles(&info, self.info()) => {
                self.0.1.store(id, Relaxed);
                Ok(())
            }
            Reply::Opened(..) => Err(Error::new(
                ErrorKind::Changed,
                format!(
                    "{}: its geometry changed after it was opened: open it again",
                    self.path().display()
                ),
            )),
            _ => Err(unexpected_reply()),
        }))
    }
}

fn has_same_tiles(a: &ImageInfo, b: &ImageInfo) -> bool {
    (a.sample_type, a.channels, a.opacity, a.planes, &a.levels)
        == (b.sample_type, b.channels, b.opacity, b.planes, &b.levels)
}

pub(crate) fn positive_mpp(mpp: f64) -> Result<f64> {
    Some(mpp)
        .filter(|mpp| mpp.is_normal() && *mpp > 0.0)
        .ok_or_else(|| Error::invalid(format!("mpp must be a positive number, not {mpp}")))
}
