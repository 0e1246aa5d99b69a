//! Makes a tower layer of one `async fn`.
//!
//! Each stage of a list is a `tower::Service<http::Request<Body>>`. Between two stages the request is lent and no future
//! is boxed, so a whole list compiles to one state machine, with one allocation for a request.

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tower::{Layer, Service};

use crate::service::body::{Request, Response};
use crate::service::rejection::Rejection;

/// One layer's work. Its future is part of every request's, so it awaits `next` in one place and boxes rare, large waits.
pub trait Middleware: Send + Sync + 'static {
    type Error: Send;

    fn handle(
        &self,
        request: &mut Request,
        next: &impl Next<Self::Error>,
    ) -> impl Future<Output = Result<Response, Self::Error>> + Send;
}

/// The rest of a list, as a layer sees it.
pub trait Next<E = Rejection>: Send + Sync {
    fn run(&self, request: &mut Request) -> impl Future<Output = Result<Response, E>> + Send;
}

/// The `tower::Layer` for a middleware.
pub struct Around<M>(pub M);

impl<M: Clone, S> Layer<S> for Around<M> {
    type Service = Stage<M, S>;

    fn layer(&self, next: S) -> Stage<M, S> {
        Stage {
            middleware: self.0.clone(),
            next,
        }
    }
}

pub struct Stage<M, S> {
    middleware: M,
    next: S,
}

impl<M: Middleware, S: Next<M::Error>> Next<M::Error> for Stage<M, S> {
    fn run(
        &self,
        request: &mut Request,
    ) -> impl Future<Output = Result<Response, M::Error>> + Send {
        self.middleware.handle(request, &self.next)
    }
}

impl<M: Middleware, S: Next<M::Error>> Service<Request> for &'static Stage<M, S> {
    type Response = Response;
    type Error = M::Error;
    type Future = BoxFuture<'static, Result<Response, M::Error>>;

    /// Whether a request has to wait depends on its cluster, so back-pressure starts in `admit` and in the bodies.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), M::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        let stage = *self;
        Box::pin(async move { stage.run(&mut request).await })
    }
}

impl<E, S: Next<E>> Next<E> for &S {
    fn run(&self, request: &mut Request) -> impl Future<Output = Result<Response, E>> + Send {
        S::run(self, request)
    }
}

/// The extension that an earlier layer of the same list has inserted.
pub fn extension<T: Send + Sync + 'static>(request: &Request) -> &T {
    request
        .extensions()
        .get()
        .expect("an earlier layer inserts this extension")
}

pub use super::layer::{Stack, erase, leak};

/// A function as the rest of a list, to test one layer alone.
#[cfg(test)]
pub struct NextFn<F>(pub F);

#[cfg(test)]
impl<E, F, R> Next<E> for NextFn<F>
where
    F: Fn(&mut Request) -> R + Send + Sync,
    R: Future<Output = Result<Response, E>> + Send,
{
    fn run(&self, request: &mut Request) -> impl Future<Output = Result<Response, E>> + Send {
        self.0(request)
    }
}
