use std::net::IpAddr;

use mesh_connection::Secret;
use mesh_coordinator::{Error, Result};

use crate::context::Context;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on; any but loopback needs MESH_UI_TOKEN
    #[arg(long, default_value = "127.0.0.1", env = "MESH_UI_HOST", value_parser = address)]
    host: IpAddr,
    /// 0 takes any free port
    #[arg(long, default_value_t = 8000)]
    port: u16,
}

fn address(text: &str) -> Result<IpAddr, std::net::AddrParseError> {
    if text == "localhost" { "127.0.0.1" } else { text }.parse()
}

pub async fn run(Args { host, port }: Args, context: &Context) -> Result<()> {
    let token = std::env::var("MESH_UI_TOKEN")
        .ok()
        .map(|token| token.trim().to_owned())
        .filter(|token| !token.is_empty());
    if token.is_none() && !host.is_loopback() {
        let hint = "set MESH_UI_TOKEN to a long random text, which the page then asks for";
        return Err(Error::Usage(format!(
            "anyone who can reach {host} could restate and cancel\n  hint: {hint}"
        )));
    }
    let (session, environment) = context.session_in(None)?;
    let cannot = |error| {
        Error::Usage(format!("cannot listen on {host}:{port}: {error}\n  hint: choose another --port"))
    };
    let listener = tokio::net::TcpListener::bind((host, port)).await.map_err(cannot)?;
    print(format!("The page is at http://{}", listener.local_addr().map_err(cannot)?));
    crate::ui::serve(listener, context, session, environment, token.map(Secret::new)).await
}
