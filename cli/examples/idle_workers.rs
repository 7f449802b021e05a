//! Workers whose engine does nothing, for measuring the coordinator alone.
//!
//! `idle_workers COUNT CAPACITY MILLIS` prints their addresses. Each write takes `MILLIS`. When
//! standard input ends, it prints each write's start and end, in microseconds.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mesh_proto::wire::worker_server::{Worker, WorkerServer};
use mesh_proto::wire::{
    DescribeRequest, InfoRequest, PrepareRequest, Reply, RunRequest, SettleRequest, decode, encode,
};
use mesh_proto::{CallError, Description, Handle, Settled, Step, StepResult, WorkerInfo};
use mesh_sql::Column;
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Request, Response, Status};

type Answer = Result<Response<Reply>, Status>;

struct Idle {
    capacity: usize,
    takes: Duration,
    steps: Mutex<HashSet<String>>,
    writes: Arc<Mutex<Vec<(Instant, Instant)>>>,
}

fn reply(value: impl serde::Serialize) -> Answer {
    Ok(Response::new(Reply { json: encode(&value) }))
}

#[async_trait::async_trait]
impl Worker for Idle {
    async fn info(&self, _: Request<InfoRequest>) -> Answer {
        reply(WorkerInfo { capacity: self.capacity, ..WorkerInfo::default() })
    }

    async fn prepare(&self, request: Request<PrepareRequest>) -> Answer {
        let PrepareRequest { step_id, step } = request.into_inner();
        let (_, mut steps) = (decode::<Step>(&step)?, self.steps.lock().unwrap());
        if steps.len() >= self.capacity {
            return Err(CallError::Busy.into());
        }
        steps.insert(step_id.clone());
        reply(Handle { query_id: step_id.clone(), fence: step_id })
    }

    async fn run(&self, request: Request<RunRequest>) -> Answer {
        let started = Instant::now();
        if !self.takes.is_zero() {
            tokio::time::sleep(self.takes).await;
        }
        self.steps.lock().unwrap().remove(&request.into_inner().step_id);
        self.writes.lock().unwrap().push((started, Instant::now()));
        reply(StepResult::default())
    }

    async fn settle(&self, _: Request<SettleRequest>) -> Answer {
        reply(Settled::Unknown)
    }

    async fn describe(&self, _: Request<DescribeRequest>) -> Answer {
        reply(Description { columns: vec![Column::new("d", "timestamp without time zone")] })
    }
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let numbers: Vec<usize> = std::env::args().skip(1).filter_map(|argument| argument.parse().ok()).collect();
    let &[count, capacity, millis] = numbers.as_slice() else {
        return Err(std::io::Error::other("usage: idle_workers COUNT CAPACITY MILLIS"));
    };
    let (origin, writes, mut addresses) = (Instant::now(), Arc::<Mutex<Vec<_>>>::default(), Vec::new());
    for _ in 0..count {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?.with_nodelay(Some(true));
        addresses.push(incoming.local_addr()?.to_string());
        let worker = Idle {
            capacity,
            takes: Duration::from_millis(millis as u64),
            steps: Mutex::default(),
            writes: writes.clone(),
        };
        tokio::spawn(Server::builder().serve_with_incoming(WorkerServer::new(worker), incoming));
    }
    println!("{}", addresses.join(","));
    tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?;
    for (start, end) in writes.lock().unwrap().iter() {
        println!("{} {}", (*start - origin).as_micros(), (*end - origin).as_micros());
    }
    Ok(())
}
