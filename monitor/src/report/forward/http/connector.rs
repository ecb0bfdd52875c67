//! TLS for ureq. Its own connector takes a list of roots but no verifier, so it cannot check a fingerprint.

use std::fmt;
use std::io::{Read, Write};
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection, StreamOwned};
use ureq::Error;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, Transport, TransportAdapter,
};

use crate::report::forward::tls;

/// Each is there if that peer's URL starts with `https://`.
#[derive(Debug)]
pub struct TlsConnector {
    pub collector: Option<Arc<ClientConfig>>,
    pub proxy: Option<Arc<ClientConfig>>,
}

impl<Plain: Transport> Connector<Plain> for TlsConnector {
    type Out = Either<Plain, TlsTransport>;

    fn connect(&self, details: &ConnectionDetails, plain: Option<Plain>) -> Result<Option<Self::Out>, Error> {
        let plain = plain.ok_or(Error::ConnectionFailed)?;
        if !details.needs_tls() {
            return Ok(Some(Either::A(plain)));
        }
        // ureq reaches the proxy through this chain too, with the proxy taken out of the configuration.
        let to_proxy = self.proxy.as_ref().filter(|_| details.config.proxy().is_none());
        let config = to_proxy.or(self.collector.as_ref()).ok_or(Error::TlsRequired)?;
        let name = tls::server_name(details.uri.host().unwrap_or_default())?;
        let socket = TransportAdapter::new(plain.boxed(), details.current_time.clone());
        Ok(Some(Either::B(TlsTransport {
            // The first write makes the handshake, within what is left of the request's time.
            stream: StreamOwned::new(ClientConnection::new(config.clone(), name)?, socket),
            buffers: LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size()),
        })))
    }
}

pub struct TlsTransport {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
}

impl Transport for TlsTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.stream.sock.set_timeout(timeout);
        self.stream.write_all(&self.buffers.output()[..amount])?;
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.stream.sock.set_timeout(timeout);
        let length = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(length);
        Ok(length > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}

/// The buffers hold the token.
impl fmt::Debug for TlsTransport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("TlsTransport").finish_non_exhaustive()
    }
}
