//! The page's files, which are part of the binary.

use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};

use super::GraphNode;

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "index.html",
    "icon.svg",
    "base.css",
    "frame.css",
    "views.css",
    "api.js",
    "app.js",
    "batch.js",
    "board.js",
    "dag.js",
    "diagram.js",
    "dom.js",
    "lists.js",
    "models.js",
    "timeline.js",
    "vendor/dagre.min.js",
    "vendor/dagre.LICENSE"
];

fn file(name: &str) -> Option<&'static str> {
    FILES.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

pub async fn serve(uri: Uri) -> Response {
    let name = uri.path().strip_prefix('/').filter(|name| !name.is_empty()).unwrap_or("index.html");
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    match file(name) {
        Some(text) => ([(header::CONTENT_TYPE, media_type)], text).into_response(),
        None => (StatusCode::NOT_FOUND, "there is no such page").into_response(),
    }
}

/// The diagram of `nodes` as one file that needs no server.
pub fn standalone_page(nodes: &[GraphNode]) -> String {
    let text = |name| file(name).unwrap_or_default();
    // Joined into one module, they have nothing left to import.
    let lines = ["dom.js", "diagram.js", "dag.js"].into_iter().flat_map(|name| text(name).lines());
    let script = lines.filter(|line| !line.starts_with("import ")).collect::<Vec<_>>().join("\n");
    // With no `<` in it, no name can end the element.
    let data = serde_json::json!(nodes).to_string().replace('<', "\\u003c");
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<title>Models</title>\n<style>\n{}</style>\n<body>\n\
         <script type=\"application/json\" id=\"nodes\">{data}</script>\n\
         <script>\n/*\n{}*/\n{}</script>\n<script type=\"module\">\n{script}\n</script>\n</body>\n</html>\n",
        text("base.css"),
        text("vendor/dagre.LICENSE"),
        text("vendor/dagre.min.js"),
    )
}
