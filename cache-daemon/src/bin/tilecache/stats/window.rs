//! Watches the daemon for a second: how its counters change, and where each client's time goes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tilecache_client::{Client, ClientSample, Result, Sample, Shares, Stats};

const LENGTH: Duration = Duration::from_secs(1);
/// The mean time between samples. It varies, so that it cannot fall into step with a client's loop.
const SAMPLE_MICROSECONDS: u64 = 4000;

/// A client that used the library during the window.
pub struct Reader {
    pub pid: i32,
    pub shares: Shares,
}

pub struct Window {
    pub before: Stats,
    pub after: Stats,
    pub readers: Vec<Reader>,
    /// The mean fraction of the decoders that were busy.
    pub decoder_load: f64,
    /// The mean number of reads that were waiting for storage.
    pub storage_wait: f64,
}

/// A client that only holds a connection, such as a trainer whose workers read, is no reader.
fn to_reader(samples: Vec<&ClientSample>) -> Option<Reader> {
    let shares = Shares::mean(&Vec::from_iter(samples.iter().map(|sample| sample.shares)));
    let (first, last) = (samples.first()?, samples.last()?);
    (shares.outside < 1.0 || first.patches != last.patches)
        .then_some(Reader { pid: last.pid, shares })
}

pub fn fraction(part: u64, rest: u64) -> Option<f64> {
    (part > 0 || rest > 0).then(|| part as f64 / (part as f64 + rest as f64))
}

impl Window {
    pub fn measure(client: &Client) -> Result<Self> {
        let (before, began) = (client.stats()?, Instant::now());
        let mut samples = vec![client.sample()?];
        while began.elapsed() < LENGTH {
            let pause = tilecache_protocol::random() % (2 * SAMPLE_MICROSECONDS);
            std::thread::sleep(Duration::from_micros(pause));
            samples.push(client.sample()?);
        }
        let mut by_client = BTreeMap::<_, Vec<_>>::new();
        for sample in samples.iter().flat_map(|sample| &sample.clients) {
            by_client.entry((sample.pid, sample.id)).or_default().push(sample);
        }
        let mean =
            |of: fn(&Sample) -> f64| samples.iter().map(of).sum::<f64>() / samples.len() as f64;
        Ok(Self {
            before,
            after: client.stats()?,
            readers: by_client.into_values().filter_map(to_reader).collect(),
            decoder_load: mean(|sample| sample.decoder_load),
            storage_wait: mean(|sample| sample.storage_waits as f64),
        })
    }

    pub fn increase(&self, counter: fn(&Stats) -> u64) -> u64 {
        counter(&self.after).saturating_sub(counter(&self.before))
    }

    /// A counter's increase per second.
    pub fn rate(&self, counter: fn(&Stats) -> u64) -> f64 {
        let seconds = self.after.uptime_seconds - self.before.uptime_seconds;
        self.increase(counter) as f64 / seconds.max(1e-3)
    }

    pub fn hit_rate(&self) -> Option<f64> {
        fraction(self.increase(|stats| stats.hits), self.increase(|stats| stats.misses))
    }

    /// The mean of the readers' shares, if there are any.
    pub fn shares(&self) -> Option<Shares> {
        let all = Vec::from_iter(self.readers.iter().map(|reader| reader.shares));
        (!all.is_empty()).then(|| Shares::mean(&all))
    }
}
