//! Moves through a scan's MCUs. It decodes some, and has a `walk` validate those that it skips.
//! Every function returns `None` for a stream that may be invalid.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use super::batch::Batch;
use super::entropy::BitReader;
use super::scan::{EntropyCodedData, Scan};
use super::walk::Walk;

pub struct McuCursor<'a> {
    level: Level,
    scan: &'a Scan<'a>,
    data: &'a EntropyCodedData,
    walk: Walk<'a>,
    pub next_mcu: usize,
    bit: usize,
    /// For each component, the DC coefficient of its previous block.
    predictors: [i16; 4],
}

impl<'a> McuCursor<'a> {
    pub fn new(
        level: Level,
        scan: &'a Scan<'a>,
        data: &'a EntropyCodedData,
        walk: Walk<'a>,
    ) -> Self {
        Self { level, scan, data, walk, next_mcu: 0, bit: 0, predictors: [0; 4] }
    }

    /// Jumps to the restart interval that has MCU `stop`, without validating the bytes before it.
    pub fn jump_towards(&mut self, stop: usize) {
        let interval = stop / self.scan.interval;
        if interval * self.scan.interval > self.next_mcu {
            self.restart(interval);
        }
    }

    fn restart(&mut self, interval: usize) {
        self.next_mcu = self.scan.mcus.min(interval * self.scan.interval);
        (self.bit, self.predictors) = (self.data.interval_ends[interval - 1], [0; 4]);
    }

    /// Skips to MCU `stop`. `last_stop` tells how far this and later calls will skip.
    pub fn skip_to(&mut self, stop: usize, last_stop: usize) -> Option<()> {
        while self.next_mcu < stop {
            if !self.walk.mcus().contains(&self.next_mcu) {
                self.walk.run_round(self.next_mcu, self.bit, last_stop)?;
            }
            let end = stop.min(self.walk.mcus().end);
            let interval_start = end - end % self.scan.interval;
            if interval_start > self.next_mcu {
                (self.next_mcu, self.predictors) = (interval_start, [0; 4]);
            }
            if stop < self.scan.mcus {
                dispatch!(self.level, _ => self.add_dc_differences(self.next_mcu..end))?;
            }
            (self.next_mcu, self.bit) = (end, self.walk.block_starts(end)[0].bit());
        }
        Some(())
    }

    #[inline(always)]
    fn add_dc_differences(&mut self, mcus: Range<usize>) -> Option<()> {
        let blocks = self.scan.blocks();
        let starts = &self.walk.block_starts(mcus.start)[..mcus.len() * blocks.len()];
        for (number, block) in blocks.iter().enumerate() {
            let mut predictor = self.predictors[block.component % 4];
            for starts in starts.chunks_exact(blocks.len()) {
                let buffer = self.data.bits().load(starts[number].bit())?;
                let values = block.dc.values(buffer);
                let difference = match values.is_too_long() {
                    true => block.dc.symbol(buffer)?.value,
                    false => values.last(buffer),
                };
                predictor = predictor.wrapping_add(difference);
            }
            self.predictors[block.component % 4] = predictor;
        }
        Some(())
    }

    /// Decodes MCUs into `batch` until it is full, or until MCU `stop` or a restart marker.
    pub fn decode_towards(&mut self, stop: usize, batch: &mut Batch) -> Option<()> {
        let interval = self.next_mcu / self.scan.interval;
        let limit = self.scan.mcus.min((interval + 1) * self.scan.interval);
        let count = batch.room().min(stop.min(limit) - self.next_mcu);
        dispatch!(self.level, _ => self.decode(count, batch))?;
        self.next_mcu += count;
        // An interval's last block must end in its last byte.
        let unread = self.data.interval_ends[interval].checked_sub(self.bit)?;
        if self.next_mcu == limit {
            self.restart(interval + 1);
            return (unread < 8).then_some(());
        }
        Some(())
    }

    #[inline(always)]
    fn decode(&mut self, count: usize, batch: &mut Batch) -> Option<()> {
        let data = self.data.bytes();
        let mut reader = BitReader::new(data, self.bit)?;
        let (coefficients, places) = batch.add(count);
        for places in places {
            for (block, &place) in self.scan.blocks().iter().zip(places) {
                let out = coefficients.get_mut(usize::from(place)..)?.first_chunk_mut()?;
                let predictor = &mut self.predictors[block.component % 4];
                *predictor = predictor.wrapping_add(reader.read_dc_difference(block.dc)?);
                out[0] = *predictor;
                reader.read_ac(block.ac, out)?;
            }
        }
        self.bit = reader.bit_in(data);
        Some(())
    }
}
