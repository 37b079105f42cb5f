//! The list of running services, by which Apollo's clients find another when one stops.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, State};
use axum::http::HeaderMap;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::json;
use zabra_core::{Client, Retry};

use crate::access::Access;
use crate::service::failure::{Failure, Reply};
use crate::service::{IsHttps, Shared};
use crate::{Result, layout};

/// After this long without the ensemble, a service names only itself.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Listing {
    address: SocketAddr,
    is_https: bool,
}

/// Keeps this service on the list until dropped.
pub async fn announce(shared: &Shared, address: SocketAddr, is_https: bool) {
    let retry = Retry::new(&shared.client, "list this service");
    let _closed = retry.run(|_| true, || list(&shared.client, address, is_https)).await;
}

async fn list(client: &Client, mut address: SocketAddr, is_https: bool) -> Result<Infallible> {
    if address.ip().is_unspecified() {
        let seen = client.identities().await?.into_iter().find(|it| it.scheme == "ip");
        address.set_ip(seen.and_then(|it| it.id.parse().ok()).unwrap_or(address.ip()));
    }
    loop {
        let access = Access::read(client).await?;
        access.make_directory(client, layout::SERVICES).await?;
        let listing = layout::encode(&Listing { address, is_https });
        let create = access.create(&format!("{}/", layout::SERVICES), listing).sequential();
        let node = client.session().await?.multi_owned([access.unchanged(), create]).await?.1;
        node.session().ended().await;
    }
}

/// Names this service by the address that the client used, and then the others. Behind a proxy
/// only the proxy is named. Java clients send no signature here.
pub async fn services(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Extension(IsHttps(is_https)): Extension<IsHttps>,
    headers: HeaderMap,
) -> Reply {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let host = text("host").ok_or_else(|| Failure::bad_request("send a `Host` header"))?;
    let mut services =
        vec![(host.to_owned(), is_https || text("x-forwarded-proto") == Some("https"))];
    if ["x-forwarded-proto", "x-forwarded-for", "forwarded"].iter().all(|it| text(it).is_none()) {
        let listed = layout::children_of(&shared.client, layout::SERVICES);
        let listed = tokio::time::timeout(PATIENCE, listed).await.ok().and_then(Result::ok);
        let is_local = |ip: IpAddr| ip.to_canonical().is_loopback();
        for node in listed.into_iter().flatten().filter_map(|child| child.node) {
            let Ok(Listing { address, is_https }) = layout::decode("", &node.data) else {
                continue;
            };
            let is_new = services.iter().all(|(known, _)| *known != address.to_string());
            if is_new && (is_local(peer.ip()) || !is_local(address.ip())) {
                services.push((address.to_string(), is_https));
            }
        }
    }
    let service = |(host, is_https): (String, bool)| {
        let url = format!("{}://{host}/", if is_https { "https" } else { "http" });
        json!({"appName": "zabra", "instanceId": host, "homepageUrl": url})
    };
    Ok(Json(services.into_iter().map(service).collect()))
}
