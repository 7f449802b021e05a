//! Who may ask. Another site, open in the same browser, may neither read nor act.

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use mesh_connection::Secret;
use subtle::ConstantTimeEq;

const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn check(State(token): State<Option<Secret>>, request: Request, next: Next) -> Response {
    let mut response = match refusal(&request, token.as_ref()) {
        Some(refusal) => refusal.into_response(),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn refusal(request: &Request, token: Option<&Secret>) -> Option<(StatusCode, &'static str)> {
    let value =
        |name| request.headers().get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
    let host = value(header::HOST).unwrap_or_default();
    // A site can point a name of its own at loopback. With a token it gains nothing by that.
    if token.is_none() && !is_loopback(host) {
        return Some((StatusCode::FORBIDDEN, "open this page as localhost, or set MESH_UI_TOKEN"));
    }
    if value(header::ORIGIN)
        .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, from)| from != host))
    {
        return Some((StatusCode::FORBIDDEN, "requests from other sites are refused"));
    }
    let given =
        value(header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
    let is_known = token.is_none_or(|token| given.as_bytes().ct_eq(token.expose().as_bytes()).into());
    (request.uri().path().starts_with("/api/") && !is_known)
        .then_some((StatusCode::UNAUTHORIZED, "the token is missing or wrong"))
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name == "localhost" || name.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
