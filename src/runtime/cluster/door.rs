//! Connects every process to every other, once each has proved the secret and shown the same plan.
//!
//! A process calls those before it in the list, and is called by those after it. Only a caller that has
//! proved the secret gets a proof back, or has anything parsed.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::agreement::Hello;
use crate::config::Cluster;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{Threads, lock};
use crate::state::codec;

const MAGIC: &[u8; 16] = b"greenwave peer 1";
/// How long each step of a handshake may take, and how many strangers may be at it at once.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
const MOST_CALLERS: usize = 256;
const PAUSE: Duration = Duration::from_millis(25);

/// What a process says of itself before anything that another version might not understand.
pub type Plan = Vec<String>;

pub struct Peer {
    pub stream: TcpStream,
    pub hello: Hello,
}

/// Hears who is missing, and says whether to go on waiting.
type Report<'a> = dyn FnMut(&str) -> bool + 'a;

/// A process's number, and its connection or the reason that there is none.
type Knock = (usize, Result<Peer>);

/// The port, which stays open through all the attempts of a job.
pub struct Door {
    house: Arc<House>,
    port: SocketAddr,
}

struct House {
    cluster: Cluster,
    plan: Plan,
    /// While an attempt waits for peers: its hello, and where they go.
    waiting: Mutex<Weak<(Vec<u8>, Sender<Knock>)>>,
    is_closed: AtomicBool,
}

impl Door {
    pub fn open(cluster: &Cluster, plan: Plan, threads: &Threads) -> Result<Self> {
        let address = cluster.listen_on.as_ref().unwrap_or(&cluster.addresses[cluster.process]);
        let bound = TcpListener::bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (port, listener) =
            bound.map_err(|cause| Error::io(format_args!("cannot listen on {address}"), cause))?;
        let (waiting, is_closed) = Default::default();
        let house = Arc::new(House { cluster: cluster.clone(), plan, waiting, is_closed });
        let (door, callers) = (Self { house: Arc::clone(&house), port }, Arc::new(()));
        threads.spawn("door", move || {
            for caller in listener.incoming().take_while(|_| !house.is_closed.load(Ordering::SeqCst)) {
                let (house, ticket) = (Arc::clone(&house), Arc::clone(&callers));
                match caller {
                    Ok(caller) if Arc::strong_count(&callers) < MOST_CALLERS => {
                        drop(Threads::spawn_detached("caller", move || drop((house.answer(caller), ticket))));
                    }
                    _ => std::thread::sleep(PAUSE),
                }
            }
        })?;
        Ok(door)
    }

    /// Gives a function that waits for all the others, and returns them by number.
    ///
    /// `is_veteran` says that this process has run with the others before, so that one that does not fit
    /// is at fault, and may yet be replaced.
    pub fn gather(
        &self,
        hello: &Hello,
        is_veteran: bool,
    ) -> Result<impl FnOnce(&mut Report<'_>) -> Result<Vec<Option<Peer>>> + use<>> {
        let (house, (sender, knocks)) = (Arc::clone(&self.house), crossbeam_channel::unbounded());
        let waiting = Arc::new((codec::encode(hello)?, sender));
        *lock(&house.waiting) = Arc::downgrade(&waiting);
        Ok(move |report: &mut Report<'_>| {
            let Cluster { addresses, process, join_timeout, .. } = &house.cluster;
            let (started, mut peers) = (Instant::now(), Vec::from_iter(addresses.iter().map(|_| None)));
            let (mut causes, mut is_calling) = (vec![String::new(); peers.len()], vec![false; peers.len()]);
            loop {
                peers
                    .iter_mut()
                    .for_each(|peer| drop(peer.take_if(|peer: &mut Peer| has_hung_up(&peer.stream))));
                let missing =
                    Vec::from_iter((0..peers.len()).filter(|&it| it != *process && peers[it].is_none()));
                let names = missing.iter().map(|&it| house.cluster.name(it) + &causes[it]);
                let names = Vec::from_iter(names).join("; ");
                if missing.is_empty() {
                    return Ok(peers);
                } else if !report(&names) || started.elapsed() > *join_timeout {
                    return Err(Error::new(
                        ErrorKind::Connector,
                        format_args!("waited {join_timeout:?} for {names}"),
                    ));
                }
                for other in missing.into_iter().filter(|&it| it < *process) {
                    if !std::mem::replace(&mut is_calling[other], true) {
                        let (house, (hello, knocks)) = (Arc::clone(&house), (*waiting).clone());
                        Threads::spawn_detached("call", move || {
                            let peer = house.call(other, &hello).inspect_err(|_| std::thread::sleep(PAUSE));
                            drop(knocks.send((other, peer)));
                        })?;
                    }
                }
                let Ok((other, knock)) = knocks.recv_timeout(PAUSE) else { continue };
                is_calling[other] = false;
                match knock {
                    Ok(peer) => (peers[other], causes[other]) = (Some(peer), String::new()),
                    Err(error) if is_veteran || error.kind().can_be_retried() => {
                        causes[other] = format!(": {error}")
                    }
                    Err(error) => return Err(error.context(house.cluster.name(other))),
                }
            }
        })
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.house.is_closed.store(true, Ordering::SeqCst);
        if self.port.ip().is_unspecified() {
            self.port.set_ip(if self.port.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        // Wakes the thread that waits for callers.
        drop(TcpStream::connect_timeout(&self.port, HANDSHAKE_TIMEOUT));
    }
}

impl House {
    fn call(&self, other: usize, hello: &[u8]) -> Result<Peer> {
        let mut connected = Err(io::Error::other("its name has no address"));
        for address in self.cluster.addresses[other].to_socket_addrs().map_err(Error::connector)? {
            connected = connected.or_else(|_| TcpStream::connect_timeout(&address, HANDSHAKE_TIMEOUT));
        }
        let mut stream = connected.map_err(Error::connector)?;
        let nonces = greet(&mut stream, true).map_err(Error::connector)?;
        let proved = stream.write_all(&self.proof(b"caller", &nonces).finalize().into_bytes());
        let proof: [u8; 32] = proved.and_then(|()| read_array(&mut stream)).map_err(Error::connector)?;
        self.proof(b"called", &nonces)
            .verify_slice(&proof)
            .map_err(|_| Error::invalid("it has another secret"))?;
        let (number, fits) = self.compare_plans(&mut stream)?;
        fits?;
        crate::config::require(number == other, format_args!("it says that it is process {number}"))?;
        self.exchange_hellos(stream, hello)
    }

    /// Whatever goes wrong before the caller has proved the secret is no concern of the job's.
    fn answer(&self, mut stream: TcpStream) -> Option<()> {
        let (nonces, from) = (greet(&mut stream, false).ok()?, stream.peer_addr().ok()?);
        if self.proof(b"caller", &nonces).verify_slice(&read_array::<32>(&mut stream).ok()?).is_err() {
            log::warn!("refused a process at {from}: it has another secret");
            return stream.write_all(&[0; 32]).ok();
        }
        stream.write_all(&self.proof(b"called", &nonces).finalize().into_bytes()).ok()?;
        let (number, fits) = self.compare_plans(&mut stream).ok()?;
        let fits = fits.inspect_err(|difference| log::warn!("refused a process at {from}: {difference}"));
        let waiting = lock(&self.waiting).upgrade()?;
        let is_expected = (self.cluster.process + 1..self.cluster.addresses.len()).contains(&number);
        is_expected.then(|| {
            waiting.1.send((number, fits.and_then(|()| self.exchange_hellos(stream, &waiting.0)))).ok()
        })?
    }

    fn proof(&self, role: &[u8], nonces: &[[u8; 32]; 2]) -> Hmac<Sha256> {
        let mac =
            Hmac::<Sha256>::new_from_slice(&self.cluster.secret).expect("HMAC takes a key of any length");
        mac.chain_update(MAGIC).chain_update(role).chain_update(nonces.as_flattened())
    }

    /// Gives the peer's number, and whether its plan is ours.
    fn compare_plans(&self, stream: &mut TcpStream) -> Result<(usize, Result<()>)> {
        let own = codec::encode(&(self.cluster.process, self.plan.clone()))?;
        let (number, plan): (usize, Plan) = codec::decode(&swap(stream, &own).map_err(Error::connector)?)?;
        let difference =
            (0..plan.len().max(self.plan.len())).find(|&line| plan.get(line) != self.plan.get(line));
        let fits = difference.map_or(Ok(()), |line| {
            let [theirs, ours] =
                [&plan, &self.plan].map(|plan| plan.get(line).map_or("no more steps", String::as_str));
            Err(Error::invalid(format_args!("it has {theirs}, where this process has {ours}")))
        });
        Ok((number, fits))
    }

    fn exchange_hellos(&self, mut stream: TcpStream, hello: &[u8]) -> Result<Peer> {
        let not_ready = |_| Error::connector("it is not ready for a new attempt");
        let hello = codec::decode(&swap(&mut stream, hello).map_err(not_ready)?)?;
        set_timeouts(&stream, self.cluster.peer_timeout).map_err(Error::connector)?;
        Ok(Peer { stream, hello })
    }
}

fn set_timeouts(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    stream.set_read_timeout(Some(timeout)).and_then(|()| stream.set_write_timeout(Some(timeout)))
}

/// Gives the caller's nonce and the other's.
fn greet(stream: &mut TcpStream, is_caller: bool) -> io::Result<[[u8; 32]; 2]> {
    let mut own = [0; 32];
    getrandom::fill(&mut own).map_err(|cause| io::Error::other(cause.to_string()))?;
    set_timeouts(stream, HANDSHAKE_TIMEOUT)?;
    stream.set_nodelay(true)?;
    stream.write_all(&[&MAGIC[..], &own].concat())?;
    let (magic, theirs) = (read_array(stream)?, read_array(stream)?);
    // With its own nonce, it has reached itself.
    if magic != *MAGIC || theirs == own {
        return Err(io::Error::other("what answers there is no greenwave process"));
    }
    Ok(if is_caller { [own, theirs] } else { [theirs, own] })
}

fn read_array<const N: usize>(stream: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

/// Sends a message while it reads the other's, since both may be too large for the sockets' buffers.
fn swap(stream: &mut TcpStream, own: &[u8]) -> io::Result<Vec<u8>> {
    let (mut reader, mut writer, mut theirs) = (&*stream, &*stream, Vec::new());
    std::thread::scope(|scope| {
        let write = move || writer.write_all(&[&(own.len() as u64).to_be_bytes()[..], own].concat());
        std::thread::Builder::new().spawn_scoped(scope, write)?;
        let length = u64::from_be_bytes(read_array(&mut reader)?);
        let count = reader.take(length).read_to_end(&mut theirs)?;
        if count as u64 == length { Ok(()) } else { Err(io::Error::from(io::ErrorKind::UnexpectedEof)) }
    })?;
    Ok(theirs)
}

/// A peer that has given up waiting calls again later. So does one that has begun an attempt without us
/// and left it: what it sent hides the end of the stream, but closes with timely's last frame of zeros.
/// To begin with such a peer would fail the others in turn, without end.
fn has_hung_up(stream: &TcpStream) -> bool {
    let mut unread = vec![0; 256 << 10];
    let is_open = match stream.set_nonblocking(true).and_then(|()| stream.peek(&mut unread)) {
        Ok(count) => count > 0 && !unread[..count].ends_with(&[0; 48]),
        Err(error) => error.kind() == io::ErrorKind::WouldBlock,
    };
    stream.set_nonblocking(false).is_err() || !is_open
}
