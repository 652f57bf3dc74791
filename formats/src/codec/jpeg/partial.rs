//! The partial JPEG decoder, which walks a whole scan but decodes only the MCUs around a window.

use fearless_simd::{Level, dispatch};

use super::batch::Batch;
use super::cursor::McuCursor;
use super::header::Header;
use super::huffman::TableCache;
use super::pixels;
use super::planes::Plane;
use super::scan::{EntropyCodedData, Scan};
use super::walk::{Walk, WalkBuffers};
use crate::codec::{EncodedChunk, StridedRows, Window};

#[derive(Default)]
pub struct Decoder {
    tables: TableCache,
    coded: EntropyCodedData,
    walk: WalkBuffers,
    planes: [Plane; 3],
    rows: [Vec<u8>; 3],
}

impl Decoder {
    pub fn capacity(&self) -> usize {
        let planes = self.planes.iter().map(Plane::capacity);
        self.coded.capacity() + self.walk.capacity() + planes.sum::<usize>()
    }

    /// Decodes `chunk.window` into `out`. `None` if the stream must be left to the library.
    pub fn decode(
        &mut self,
        level: Level,
        header: &Header,
        chunk: &EncodedChunk,
        out: &mut StridedRows,
    ) -> Option<()> {
        let scan =
            &header.suits_partial_decoder().then(|| Scan::new(header, &mut self.tables))??;
        dispatch!(level, simd => self.coded.unstuff(simd, scan))?;
        let (area, [width, height]) = (header.mcu_window(chunk), header.mcu_size());
        let window = Window {
            left: area.left / width,
            top: area.top / height,
            right: area.right.div_ceil(width),
            bottom: area.bottom.div_ceil(height),
        };
        let components = header.components();
        let planes = &mut self.planes[..components.len()];
        for (component, plane) in components.iter().zip(&mut *planes) {
            let is_chroma_420 = [width, height] == [16, 16] && component.sampling == [1, 1];
            let table = header.quantisation(component)?;
            plane.start(&window, component.sampling, table, chunk.is_halved && !is_chroma_420);
        }

        let mcu_at = |row: u32, column: u32| row as usize * scan.across + column as usize;
        // Most damage shows only at the end of the scan.
        let end =
            if chunk.is_verified { mcu_at(window.bottom - 1, window.right) } else { scan.mcus };
        let last_stop = if window.width() == scan.across { mcu_at(window.top, 0) } else { end };
        let walk = Walk::new(level, scan, &self.coded, &mut self.walk);
        let mut cursor = McuCursor::new(level, scan, &self.coded, walk);
        let mut batch = Batch::new(scan.blocks());
        for row in window.top..window.bottom {
            let (start, stop) = (mcu_at(row, window.left), mcu_at(row, window.right));
            if chunk.is_verified {
                cursor.jump_towards(start);
            }
            cursor.skip_to(start, last_stop)?;
            while cursor.next_mcu < stop {
                if batch.room() == 0 {
                    batch.transform(level, scan.blocks(), planes)?;
                }
                cursor.decode_towards(stop, &mut batch)?;
            }
        }
        batch.transform(level, scan.blocks(), planes)?;
        cursor.skip_to(end, end)?;
        dispatch!(level, simd => pixels::write(simd, header, planes, chunk, &mut self.rows, out));
        Some(())
    }
}
