//! The public [`Stitcher`].

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tilecache_protocol::{Error, Location, Result};

use crate::log::Log;
use crate::options::{Format, Options, Reduce};
use crate::patches::Patches;
use crate::pyramid::Pyramid;
use crate::tiff_file::Layout;

/// Collects patches in any order, and writes them as one TIFF. Dropping it writes nothing.
pub struct Stitcher {
    path: PathBuf,
    options: Options,
    size: [usize; 2],
    /// The format of the first patches, which all others must have.
    input: Option<Format>,
    /// The log, or else the error that left it incomplete.
    log: Result<Log>,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

impl Stitcher {
    /// Prepares to write `path`, and creates its folder. That folder also holds the patches until
    /// [`Self::finish`], in a file without a name.
    pub fn create(path: impl AsRef<Path>, options: Options) -> Result<Self> {
        let in_file = |error: Error| error.at(Location::new(&path));
        let size = options.output_size().map_err(in_file)?;
        let input = Self::default_input(&options);
        options.output_format(input).map_err(in_file)?;
        let open = || -> io::Result<_> {
            let path = std::path::absolute(&path)?;
            if path.is_dir() {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            fs::create_dir_all(folder_of(&path))?;
            Ok((Log::create_in(folder_of(&path))?, path))
        };
        let (log, path) = open().map_err(|error| in_file(Error::io("create it", error)))?;
        Ok(Self { path, options, size, input: None, log: Ok(log) })
    }

    /// The format that is assumed if no patch is added.
    fn default_input(options: &Options) -> Format {
        Format { channels: if options.reduce == Reduce::Argmax { 2 } else { 1 }, is_u8: false }
    }

    /// Adds a batch. The parts of a patch that lie outside the slide are dropped. If the batch is
    /// invalid, none of it is added. After any other error, such as a full disk, all calls fail.
    pub fn add(&mut self, patches: &Patches) -> Result<()> {
        self.try_add(patches).map_err(|error| error.at(Location::new(&self.path)))
    }

    fn try_add(&mut self, patches: &Patches) -> Result<()> {
        let log = self.log.as_mut().map_err(|error| error.clone())?;
        let format = patches.format();
        patches.check()?;
        self.options.output_format(format)?;
        let first = *self.input.get_or_insert(format);
        if first != format {
            let message = format!("the values have {format}, and earlier ones had {first}");
            return Err(Error::invalid(message));
        }
        let appended = (0..patches.locations.len()).try_for_each(|patch| {
            let cuts =
                |axis| patches.cuts(patch, axis, self.options.downsample[axis], self.size[axis]);
            let columns = cuts(0);
            for row in &cuts(1) {
                for column in &columns {
                    let values = patches.piece(patch, [column, row]);
                    log.append([column.tile, row.tile], [column.span, row.span], values)?;
                }
            }
            io::Result::Ok(())
        });
        appended
            .map_err(|error| Error::io("keep its patches in its folder", error))
            .inspect_err(|error| self.log = Err(error.clone()))
    }

    /// Writes the file, which appears only when it is whole, and replaces any earlier one. `check`
    /// runs between tiles, and can cancel the work by returning an error.
    pub fn finish(self, check: impl Fn() -> Result<()>) -> Result<()> {
        self.try_finish(check).map_err(|error| error.at(Location::new(&self.path)))
    }

    fn try_finish(&self, check: impl Fn() -> Result<()>) -> Result<()> {
        let log = self.log.as_ref().map_err(Error::clone)?;
        let input = self.input.unwrap_or_else(|| Self::default_input(&self.options));
        let output = self.options.output_format(input)?;
        let layout = Layout::new(&self.options, self.size, output);
        let levels = layout.level_sizes.len();
        let pyramid = Pyramid::new(log, levels, [input, output], self.options.reduce);

        let failed = |error: io::Error| Error::io("write it", error);
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".tilecache-")
            .suffix(".partial")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder_of(&self.path))
            .map_err(failed)?
            .into_parts();
        let mut writer = BufWriter::new(file);
        layout.write(&mut writer, |write| pyramid.make(write, check))?;
        let file: File = writer.into_inner().map_err(|error| failed(error.into_error()))?;
        file.sync_all().map_err(failed)?;
        temporary.persist(&self.path).map_err(|error| failed(error.error))
    }
}
