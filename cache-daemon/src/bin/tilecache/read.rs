//! `tilecache read`

use std::path::PathBuf;
use std::str::FromStr;

use png::{BitDepth, ColorType};
use tilecache_client::{Error, ImageKind, Patch, ReadOptions, Result, SampleType};

use crate::image::PixelsArg;
use crate::{SocketArg, save};

/// Save a region of a slide as PNG
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tilecache read slide.svs --at 1000,2000 --size 512,512 --level 1 -o patch.png"
)]
pub struct Read {
    /// The slide's path or URL
    file: PathBuf,
    /// The region's top left corner, in level-0 pixels
    #[arg(long, value_name = "X,Y", value_parser = parse_pair::<i64>, allow_hyphen_values = true)]
    at: [i64; 2],
    /// The region's width and height, in pixels of the chosen level
    #[arg(long, value_name = "W,H", value_parser = parse_pair::<u32>)]
    size: [u32; 2],
    /// The pyramid level to read (0 is the full resolution)
    #[arg(long, value_name = "L", default_value_t = 0)]
    level: u32,
    /// The focal (Z) or time (T) plane to read
    #[arg(long, value_name = "P", default_value_t = 0)]
    plane: u32,
    #[command(flatten)]
    image: PixelsArg,
    /// The PNG file to write
    #[arg(short, long, value_name = "OUT.png")]
    output: PathBuf,
}

fn parse_pair<T: FromStr>(text: &str) -> std::result::Result<[T; 2], &'static str> {
    let parse = |(a, b): (&str, &str)| Some([a.trim().parse().ok()?, b.trim().parse().ok()?]);
    text.split_once([',', 'x']).and_then(parse).ok_or("expected two whole numbers, like 512,256")
}

impl Read {
    pub fn run(self, socket: &SocketArg) -> Result<()> {
        let client = socket.connect(true)?;
        let slide = self.image.open(&client, &tilecache_client::Location::new(&self.file))?;
        slide.expect(ImageKind::Slide)?;
        let info = slide.info();
        let colours =
            [ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba];
        let (Some(&colour), SampleType::U8 | SampleType::U16) =
            (colours.get(info.channels as usize - 1), info.sample_type)
        else {
            let (channels, sample) = (info.channels, info.sample_type.name());
            return Err(Error::invalid(format!(
                "PNG cannot hold {channels} channels of {sample}: it takes up to 4 --channels of 8 or 16 bits"
            )));
        };
        let patch = Patch::new(&slide, self.at).level(self.level).plane(self.plane);
        let mut pixels = client.read(&patch, &ReadOptions::new(self.size))?;
        let is_16_bit = info.sample_type == SampleType::U16;
        if is_16_bit {
            for sample in pixels.as_chunks_mut().0 {
                *sample = u16::from_ne_bytes(*sample).to_be_bytes();
            }
        }
        let depth = if is_16_bit { BitDepth::Sixteen } else { BitDepth::Eight };
        save::png(&self.output, &pixels, self.size, colour, depth)
    }
}
