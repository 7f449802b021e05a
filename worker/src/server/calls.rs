//! The gRPC service: each call is decoded and handed to the worker.

use mesh_proto::wire::{
    DescribeRequest, InfoRequest, PrepareRequest, Reply, RunRequest, SettleRequest, decode, encode,
    worker_server,
};
use mesh_proto::{CallError, WorkerApi};
use serde::Serialize;
use tonic::{Request, Response, Status};

use crate::Worker;

pub struct Calls(pub Worker);

fn reply(result: Result<impl Serialize, CallError>) -> Result<Response<Reply>, Status> {
    Ok(Response::new(Reply { json: encode(&result?) }))
}

#[async_trait::async_trait]
impl worker_server::Worker for Calls {
    async fn info(&self, _: Request<InfoRequest>) -> Result<Response<Reply>, Status> {
        reply(self.0.info().await)
    }

    async fn prepare(&self, request: Request<PrepareRequest>) -> Result<Response<Reply>, Status> {
        let PrepareRequest { step_id, step } = request.into_inner();
        reply(self.0.prepare(&step_id, &decode(&step)?).await)
    }

    async fn run(&self, request: Request<RunRequest>) -> Result<Response<Reply>, Status> {
        reply(self.0.run(&request.into_inner().step_id, None).await)
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Result<Response<Reply>, Status> {
        let SettleRequest { step_id, gateway, handle } = request.into_inner();
        reply(self.0.settle(&step_id, &gateway, &decode(&handle)?).await)
    }

    async fn describe(&self, request: Request<DescribeRequest>) -> Result<Response<Reply>, Status> {
        let DescribeRequest { gateway, pre, query } = request.into_inner();
        reply(self.0.describe(&gateway, &pre, &query).await)
    }
}
