//! Renders a line of text as a picture.

use std::convert::Infallible;

use embedded_graphics::mono_font::MonoTextStyle;
use embedded_graphics::mono_font::iso_8859_1::FONT_8X13;
use embedded_graphics::pixelcolor::BinaryColor;
use embedded_graphics::prelude::{DrawTarget, Drawable, OriginDimensions, Pixel, Point, Size};
use embedded_graphics::text::Text;
use tilecache_client::Picture;

const HEIGHT: usize = 28;
const TEXT_ORIGIN: Point = Point::new(4, 20);

struct Canvas(Picture);

impl OriginDimensions for Canvas {
    fn size(&self) -> Size {
        self.0.size().map(|side| side as u32).into()
    }
}

impl DrawTarget for Canvas {
    type Color = BinaryColor;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<BinaryColor>>>(
        &mut self,
        pixels: I,
    ) -> Result<(), Infallible> {
        for Pixel(point, _) in pixels {
            self.0.blend([point.x as usize, point.y as usize], [0; 3], 1.0);
        }
        Ok(())
    }
}

/// Renders `text` in a strip `width` pixels wide. A long path loses its start, which says least.
pub fn caption(text: &str, width: usize) -> Picture {
    let max_characters = (width / FONT_8X13.character_size.width as usize).saturating_sub(1);
    let shown: String =
        text.chars().skip(text.chars().count().saturating_sub(max_characters)).collect();
    let mut canvas = Canvas(Picture::blank([width, HEIGHT], [255; 3]));
    let style = MonoTextStyle::new(&FONT_8X13, BinaryColor::On);
    let Ok(_) = Text::new(&shown, TEXT_ORIGIN, style).draw(&mut canvas);
    canvas.0
}
