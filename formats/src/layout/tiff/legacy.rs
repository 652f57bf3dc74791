//! A generic TIFF as handles of version 1 know it: directory 0 and whatever is marked as reduced,
//! by width, or else one plane for each page that is like it.

use super::directory::Tiff;
use super::generic;
use super::pages::{is_picture, is_reduced};
use super::pyramid::Pyramid;
use super::raster::Raster;
use super::slide::TiffSlide;
use crate::Result;

pub fn open(tiff: &Tiff) -> Result<TiffSlide> {
    let file = tiff.file;
    let base = Raster::new(file, tiff.first())?;
    let mut levels = vec![base.clone()];
    let mut pages = vec![Ok(base.clone())];
    let children = tiff.sub_directories(tiff.first())?;
    for directory in tiff.directories[1..].iter().chain(&children) {
        let Ok(raster) = Raster::new(file, directory) else { continue };
        if !is_picture(file, directory) || !raster.has_pixels_like(&base) {
            continue;
        }
        if is_reduced(file, directory)? {
            if (raster.tiled || !base.tiled) && raster.size[0] <= base.size[0] {
                levels.push(raster);
            }
        } else if (raster.size, raster.encoding.chunk) == (base.size, base.encoding.chunk) {
            pages.push(Ok(raster));
        }
    }
    levels.sort_by_key(|raster| std::cmp::Reverse(raster.size[0]));
    let pyramid = match (levels.len(), pages.len()) {
        (1, planes) => Pyramid::new(vec![pages], planes)?,
        _ => Pyramid::of(levels.into_iter().map(Ok))?,
    };
    let mpp = super::resolution::from_tags(file, tiff.first());
    Ok(generic::slide(tiff, tiff.first(), pyramid, mpp))
}
