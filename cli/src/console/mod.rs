//! The console's read-only pages about the ensemble. They are put together here, so that the
//! config centre depends on no other recipe.

mod locks;
mod queues;
mod servers;
mod services;
mod tree;
mod visitor;

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use zabra_config::service::console::{Cell, Console, Place, Refusal, Sheet};
use zabra_core::Error;
use zabra_quic::Quic;

use self::visitor::{Visitor, Visitors};

const MAX_ROWS: usize = 200;

/// The console, with pages about the ensemble at `addresses`.
pub fn routes(transport: Quic, addresses: &str) -> Router {
    let visitors = Arc::new(Visitors::new(transport.client(addresses)));
    let addresses = addresses.to_owned();
    let console = Console::default().page("servers", "Servers", move |_, _| {
        let (transport, addresses) = (transport.clone(), addresses.clone());
        async move { Ok(servers::show(&transport, &addresses).await) }
    });
    let console = add(console, &visitors, "tree", "Tree", tree::show);
    let console = add(console, &visitors, "services", "Services", services::show);
    let console = add(console, &visitors, "locks", "Locks", locks::show);
    add(console, &visitors, "queues", "Queues", queues::show).into_router()
}

/// Adds a page that reads the tree as its caller.
fn add<F: Future<Output = Result<Sheet>> + Send + 'static>(
    console: Console,
    visitors: &Arc<Visitors>,
    name: &'static str,
    title: &'static str,
    show: fn(Visitor, Place) -> F,
) -> Console {
    let visitors = visitors.clone();
    console.page(name, title, move |caller, place| {
        let visitor = visitors.admit(&caller);
        async move { show(visitor.map_err(refusal)?, place).await.map_err(refusal) }
    })
}

fn refusal(error: anyhow::Error) -> Refusal {
    let message = error.to_string();
    match error.downcast_ref() {
        Some(Error::Denied { .. }) => Refusal::Forbidden(message),
        Some(Error::NoNode { .. } | Error::BadPath { .. }) => Refusal::NotFound(message),
        _ => Refusal::Unavailable(message),
    }
}

/// `None` for a node that has gone, or that may not be read.
fn unless_hidden<T>(result: zabra_core::Result<T>) -> zabra_core::Result<Option<T>> {
    match result {
        Err(Error::NoNode { .. } | Error::Denied { .. }) => Ok(None),
        result => result.map(Some),
    }
}

/// Says so if a table has only some of `count` rows.
fn note_the_rest(sheet: Sheet, count: usize) -> Sheet {
    match count.saturating_sub(MAX_ROWS) {
        0 => sheet,
        rest => sheet.note(Cell::text(format!("{rest} more are not shown."))),
    }
}
