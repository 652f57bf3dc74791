//! Questions about files.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use tilecache_protocol::message::{Answer, Call, MAX_QUESTIONS, Opened, Query, Question, Reply};
use tilecache_protocol::url::Url;
use tilecache_protocol::{Error, ErrorKind, Result};

use super::connection::{Connection, Wire};
use super::daemon::{Daemon, unexpected_reply};
use super::wait::{Deadline, LinkError, LinkResult};
use crate::geometry::image::Image;

pub fn opened(answer: Result<Answer>) -> Result<Opened> {
    let Answer::Opened(opened) = answer? else { return Err(unexpected_reply()) };
    Ok(*opened)
}

/// Asks `count` questions, many at a time. Answers are taken with their index, in any order.
///
/// Once a server is unavailable, its other files get that error unasked: each window of questions
/// would wait out the same outage.
pub fn ask_all(
    wire: &mut Wire,
    count: usize,
    query: impl Fn(usize) -> Query,
    deadline: &mut Deadline,
    mut take: impl FnMut(usize, Result<Answer>),
) -> LinkResult<()> {
    let origin = |query: &Query| Some(Url::of(Path::new(&query.path))?.origin.to_owned());
    let mut outages = HashMap::<String, Error>::new();
    let mut asked = 0;
    let mut pending = 0;
    while asked < count || pending > 0 {
        if asked < count && pending < MAX_QUESTIONS {
            let query = query(asked);
            if let Some(outage) = origin(&query).and_then(|origin| outages.get(&origin)) {
                take(asked, Err(outage.clone().at("not tried").at(query.path.display())));
            } else {
                wire.call(&Call::File(asked as u32, Box::new(query)), deadline)?;
                pending += 1;
            }
            asked += 1;
            continue;
        }
        let (index, answer) = match wire.reply(deadline)? {
            Reply::File(ticket, answer) if (ticket as usize) < asked => (ticket as usize, answer),
            _ => return Err(LinkError::Lost),
        };
        pending -= 1;
        if let Err(error) = &answer
            && error.kind() == ErrorKind::Unavailable
            && let Some(origin) = origin(&query(index))
        {
            outages.insert(origin, error.clone());
        }
        take(index, answer);
    }
    Ok(())
}

impl Daemon {
    /// A question about the file that a handle was made of.
    pub fn query_about(&self, image: &Image, question: Question) -> Query {
        image.query(&self.search, self.options.timeout, question)
    }

    /// Asks one question, on a new connection if the daemon dies.
    pub fn ask(&self, connection: &mut Connection, query: Query) -> Result<Answer> {
        let path = query.path.clone();
        match self.call(connection, &Call::File(0, Box::new(query)), &Path::new(&path).display())? {
            Reply::File(_, answer) => answer,
            _ => Err(unexpected_reply()),
        }
    }

    /// Learns this daemon's ids for images. The inner error says why one of them cannot be had.
    pub fn bind(
        &self,
        wire: &mut Wire,
        images: &[&Image],
        deadline: &mut Deadline,
    ) -> LinkResult<Result<()>> {
        let mut result = Ok(());
        let query = |index: usize| self.query_about(images[index], Question::Open);
        ask_all(wire, images.len(), query, deadline, |index, answer| {
            if let Err(error) = opened(answer).and_then(|found| images[index].go_on_with(&found)) {
                // An outage ends the whole read, so no file's own error may hide it.
                if !result
                    .as_ref()
                    .is_err_and(|first: &Error| first.kind() == ErrorKind::Unavailable)
                {
                    result = Err(error);
                }
            }
        })?;
        Ok(result)
    }
}

/// Each of the `images` whose id `is_unknown`, once.
pub fn unbound<'a>(
    images: impl Iterator<Item = &'a Image>,
    is_unknown: impl Fn(u64) -> bool,
) -> Vec<&'a Image> {
    let mut unknown: Vec<_> =
        images.filter(|image| image.labels().is_none() && is_unknown(image.id())).collect();
    if unknown.len() > 1 {
        let mut seen = HashSet::new();
        unknown.retain(|image| seen.insert(std::ptr::from_ref(image.info())));
    }
    unknown
}
