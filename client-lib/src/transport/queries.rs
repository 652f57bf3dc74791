//! Queries to the daemon about files, and binding handles to the daemon's image ids.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use tilecache_protocol::message::{
    ClientMessage, DaemonMessage, MAX_OUTSTANDING_QUERIES, OpenedImage, Query, QueryKind,
    QueryReply,
};
use tilecache_protocol::url::Url;
use tilecache_protocol::{Error, ErrorKind, Location, Result, Selection};

use super::connection::{Connection, ConnectionState};
use super::daemon::{Daemon, unexpected_reply};
use super::wait::{Deadline, TransportError, TransportResult};
use crate::geometry::image::Image;

pub fn expect_opened(reply: Result<QueryReply>) -> Result<OpenedImage> {
    let QueryReply::Opened(opened) = reply? else { return Err(unexpected_reply()) };
    Ok(*opened)
}

/// Pipelines `count` queries, and passes each index and reply to `on_reply`, in any order.
///
/// Once a remote server is unavailable, the remaining queries for that server get the same error
/// without being sent. Otherwise each window of queries would wait out the same outage.
pub fn query_many(
    state: &mut ConnectionState,
    count: usize,
    query: impl Fn(usize) -> Query,
    deadline: &mut Deadline,
    mut on_reply: impl FnMut(usize, Result<QueryReply>),
) -> TransportResult<()> {
    let origin = |query: &Query| Some(Url::from_path(Path::new(&query.path))?.origin.to_owned());
    let mut outages = HashMap::<String, Error>::new();
    let mut sent = 0;
    let mut in_flight = 0;
    while sent < count || in_flight > 0 {
        if sent < count && in_flight < MAX_OUTSTANDING_QUERIES {
            let query = query(sent);
            if let Some(outage) = origin(&query).and_then(|origin| outages.get(&origin)) {
                on_reply(sent, Err(outage.clone().at("not tried").at(query.path.display())));
            } else {
                state.send_call(&ClientMessage::Query(sent as u32, Box::new(query)), deadline)?;
                in_flight += 1;
            }
            sent += 1;
            continue;
        }
        let (index, reply) = match state.wait_reply(deadline)? {
            DaemonMessage::Reply(index, reply) if (index as usize) < sent => {
                (index as usize, reply)
            }
            _ => return Err(TransportError::Lost),
        };
        in_flight -= 1;
        if let Err(error) = &reply
            && error.kind() == ErrorKind::Unavailable
            && let Some(origin) = origin(&query(index))
        {
            outages.insert(origin, error.clone());
        }
        on_reply(index, reply);
    }
    Ok(())
}

impl Daemon {
    pub fn open_query(&self, path: &Location, selection: Selection) -> Query {
        Query::open(path, selection, &self.openslide_search, self.options.timeout)
    }

    /// Builds a query about a handle's file, which the daemon checks against its fingerprint.
    pub fn image_query(&self, image: &Image, kind: QueryKind) -> Query {
        let descriptor = image.descriptor();
        let query = self.open_query(&descriptor.location, descriptor.selection);
        Query { expected: Some(descriptor.fingerprint), kind, ..query }
    }

    /// Sends one query and waits for the reply. Reconnects and retries if the daemon dies.
    pub fn query(&self, connection: &mut Connection, query: Query) -> Result<QueryReply> {
        let path = query.path.clone();
        let message = ClientMessage::Query(0, Box::new(query));
        match self.call(connection, &message, &Path::new(&path).display())? {
            DaemonMessage::Reply(_, reply) => reply,
            _ => Err(unexpected_reply()),
        }
    }

    /// Gets this daemon's ids for `images`. The inner error says why one of the files failed.
    pub fn bind(
        &self,
        state: &mut ConnectionState,
        images: &[&Image],
        deadline: &mut Deadline,
    ) -> TransportResult<Result<()>> {
        let mut result = Ok(());
        let query = |index: usize| self.image_query(images[index], QueryKind::Open);
        query_many(state, images.len(), query, deadline, |index, reply| {
            let bound = expect_opened(reply).and_then(|opened| images[index].adopt_id(&opened));
            // An outage fails the whole read, so a single file's error must not replace it.
            let is_outage = |error: &Error| error.kind() == ErrorKind::Unavailable;
            if bound.is_err() && !result.as_ref().is_err_and(is_outage) {
                result = bound;
            }
        })?;
        Ok(result)
    }
}

/// Returns the file-backed `images` whose id satisfies `is_unknown`, without duplicate handles.
pub fn unbound_images<'a>(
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
