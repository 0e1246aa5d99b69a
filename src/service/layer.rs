//! Makes a list of layers out of `async fn`s, and a `tower::Service` out of the list.
//!
//! A layer names what it needs from the layers above it, and what it hands to those below. So a
//! list in the wrong order does not compile. Between two layers the request is lent and no future
//! is boxed, since a box for each layer costs a fifth more CPU. A stock tower layer therefore goes
//! around a whole list, not inside it.

use std::marker::PhantomData;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tower::{Layer, Service, ServiceExt};

use crate::service::body::{Request, Response};
use crate::service::rejection::Rejection;

/// One layer's work.
pub trait Middleware: Send + Sync + 'static {
    /// What the layers above must have learned about the request.
    type Needs: Sync;
    /// What the layers below get. The same as `Needs`, unless this layer learns something.
    type Gives: Sync;
    type Error: Send;

    fn handle(
        &self,
        request: &mut Request,
        known: &Self::Needs,
        next: &impl Next<Self::Gives, Self::Error>,
    ) -> impl Future<Output = Result<Response, Self::Error>> + Send;
}

/// The rest of a list, as a layer sees it.
pub trait Next<Known, E = Rejection>: Send + Sync {
    fn run(
        &self,
        request: &mut Request,
        known: &Known,
    ) -> impl Future<Output = Result<Response, E>> + Send;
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

/// A middleware and the rest of its list.
pub struct Stage<M, S> {
    middleware: M,
    next: S,
}

impl<M, S> Next<M::Needs, M::Error> for Stage<M, S>
where
    M: Middleware,
    S: Next<M::Gives, M::Error>,
{
    fn run(
        &self,
        request: &mut Request,
        known: &M::Needs,
    ) -> impl Future<Output = Result<Response, M::Error>> + Send {
        self.middleware.handle(request, known, &self.next)
    }
}

/// A whole list as a `tower::Service`. What its first layer needs comes as an extension of the
/// request.
pub struct List<S: 'static, Known, E> {
    stages: &'static S,
    types: PhantomData<fn(Known) -> E>,
}

impl<S: Next<Known, E>, Known, E> List<S, Known, E> {
    pub fn new(stages: S) -> Self {
        Self {
            stages: leak(stages),
            types: PhantomData,
        }
    }
}

impl<S, Known, E> Clone for List<S, Known, E> {
    fn clone(&self) -> Self {
        Self {
            stages: self.stages,
            types: PhantomData,
        }
    }
}

/// One list can also be the end of another, which then lends it the request.
impl<S: Next<Known, E>, Known, E> Next<Known, E> for List<S, Known, E> {
    fn run(
        &self,
        request: &mut Request,
        known: &Known,
    ) -> impl Future<Output = Result<Response, E>> + Send {
        self.stages.run(request, known)
    }
}

impl<S, Known, E> Service<Request> for List<S, Known, E>
where
    S: Next<Known, E>,
    Known: Clone + Send + Sync + 'static,
{
    type Response = Response;
    type Error = E;
    type Future = BoxFuture<'static, Result<Response, E>>;

    /// Whether a request has to wait depends on its cluster, so back-pressure starts in `admit` and
    /// in the bodies.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        let stages = self.stages;
        let known = request.extensions().get::<Known>().cloned();
        let known = known.expect("whoever calls a list inserts what its first layer needs");
        Box::pin(async move { stages.run(&mut request, &known).await })
    }
}

/// A service of requests that threads can share: a list, alone or inside stock layers.
pub trait HttpService<E = Rejection>:
    Service<Request, Response = Response, Error = E, Future: Send> + Clone + Send + Sync + 'static
{
}

impl<S, E> HttpService<E> for S where
    S: Service<Request, Response = Response, Error = E, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}

/// A service without its type. Unlike tower's boxed service, it is called without being cloned to
/// the heap.
pub type Stack<E = Rejection> =
    &'static (dyn Fn(Request) -> BoxFuture<'static, Result<Response, E>> + Send + Sync);

pub fn erase<E: 'static>(service: impl HttpService<E>) -> Stack<E> {
    leak(move |request| -> BoxFuture<'static, _> { Box::pin(service.clone().oneshot(request)) })
}

/// State that lives as long as the process needs no reference count for threads to contend on.
pub fn leak<T>(state: T) -> &'static T {
    Box::leak(Box::new(state))
}

/// A function as the rest of a list, to test one layer alone.
#[cfg(test)]
pub struct NextFn<F>(pub F);

#[cfg(test)]
impl<Known, E, F, R> Next<Known, E> for NextFn<F>
where
    F: Fn(&mut Request, &Known) -> R + Send + Sync,
    R: Future<Output = Result<Response, E>> + Send,
{
    fn run(
        &self,
        request: &mut Request,
        known: &Known,
    ) -> impl Future<Output = Result<Response, E>> + Send {
        self.0(request, known)
    }
}
