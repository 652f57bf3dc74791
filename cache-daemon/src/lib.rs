//! The in-process server, under the name of the command's package. It lives in `tilecache-server`.

use tilecache_formats::Description;
pub use tilecache_formats::find_openslide;
pub use tilecache_protocol::size::{format_size, parse_size};
use tilecache_protocol::{Error, ImageInfo};
pub use tilecache_server::{Background, Config, Server, Stopper};

/// What clients are told of a file.
pub fn image_info(description: &Description) -> ImageInfo {
    description.info.clone()
}

/// A file's error, as clients get it.
pub fn to_protocol_error(error: Error) -> Error {
    error
}
