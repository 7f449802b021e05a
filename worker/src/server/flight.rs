//! The Arrow Flight service: `DoGet` runs a query, and `DoPut` runs a step that loads rows.

use arrow::error::ArrowError;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use mesh_proto::wire::{END_OF_UPLOAD, FetchRequest, encode};
use mesh_proto::{Upload, WorkerApi};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use crate::Worker;

pub struct Rows(pub Worker);

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

fn not_offered<T>() -> Reply<T> {
    Err(Status::unimplemented("a worker offers only DoGet and DoPut"))
}

/// A stream that ends without its last message was cut, and must fail the load.
fn upload(messages: Streaming<FlightData>) -> Upload {
    let cut = || ArrowError::IpcError("the upload ended early".to_owned());
    let messages = stream::try_unfold(messages, move |mut messages| async move {
        match messages.message().await {
            Ok(Some(message)) if message.app_metadata == END_OF_UPLOAD => Ok(None),
            Ok(Some(message)) => Ok(Some((message, messages))),
            Ok(None) | Err(_) => Err(FlightError::Arrow(cut())),
        }
    });
    let batches = FlightDataDecoder::new(messages).try_filter_map(|message| {
        future::ok(if let DecodedPayload::RecordBatch(batch) = message.payload { Some(batch) } else { None })
    });
    let arrow_error = |error| match error {
        FlightError::Arrow(error) => error,
        other => ArrowError::ExternalError(Box::new(other)),
    };
    batches.map_err(arrow_error).boxed()
}

#[async_trait::async_trait]
impl FlightService for Rows {
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let FetchRequest { gateway, sql } = FetchRequest::decode(request.into_inner().ticket)
            .map_err(|_| Status::invalid_argument("the ticket is not a FetchRequest"))?;
        let batches = self.0.fetch(&gateway, &sql).await?.map_err(|error| Status::from(error).into());
        Ok(Response::new(FlightDataEncoderBuilder::new().build(batches).err_into().boxed()))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let mut messages = request.into_inner();
        let descriptor = messages.message().await?.and_then(|first| first.flight_descriptor);
        let descriptor = descriptor.ok_or_else(|| Status::invalid_argument("the upload names no step"))?;
        let result = self.0.run(&String::from_utf8_lossy(&descriptor.cmd), Some(upload(messages))).await?;
        Ok(Response::new(stream::iter([Ok(PutResult { app_metadata: encode(&result).into() })]).boxed()))
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        not_offered()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        not_offered()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        not_offered()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        not_offered()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        not_offered()
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        not_offered()
    }

    async fn do_action(&self, _: Request<Action>) -> Reply<Self::DoActionStream> {
        not_offered()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        not_offered()
    }
}
