//! PostgreSQL, on the `postgres` crate.

use std::error::Error as _;
use std::fmt::Write;
use std::time::Duration;

use bytes::BytesMut;
use foldhash::HashMap;
use native_tls::{Certificate, TlsConnector};
use postgres::config::SslMode;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::{self, Format, FromSql, IsNull, ToSql, Type};
use postgres::{Client, Statement};
use postgres_native_tls::MakeTlsConnector;

use super::driver::{Column, Description, Driver, Kind, subquery};
use crate::connectors::server::address::Address;
use crate::connectors::server::pool::Connect;
use crate::connectors::server::value::Value;
use crate::connectors::server::{CONNECT_TIMEOUT, blames_certificate, fault};
use crate::error::{BoxError, Error, Result};

/// The errors of lost links and locks, and of a server that is busy, full, read-only or shutting down.
const PASSING: [&str; 7] = ["08", "25006", "40", "53", "55P03", "57", "58"];
/// The server counts from the year 2000.
const MICROS_UNTIL_2000: i64 = 946_684_800_000_000;
const MOST_STATEMENTS: usize = 256;
/// The types that are read in their binary form. The server turns the others into text.
const READ_DIRECTLY: [Type; 14] = [
    Type::BOOL,
    Type::INT2,
    Type::INT4,
    Type::INT8,
    Type::FLOAT4,
    Type::FLOAT8,
    Type::TEXT,
    Type::VARCHAR,
    Type::BPCHAR,
    Type::NAME,
    Type::JSON,
    Type::BYTEA,
    Type::TIMESTAMP,
    Type::TIMESTAMPTZ,
];

pub struct Session {
    client: Client,
    tls: MakeTlsConnector,
    statements: HashMap<String, Statement>,
}

fn classify(error: postgres::Error) -> Error {
    if let Some(refusal) = error.as_db_error() {
        return fault(PASSING.iter().any(|class| refusal.code().code().starts_with(class)), refusal);
    }
    let message = error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
    let is_link = |cause: &(dyn std::error::Error + 'static)| {
        cause.is::<std::io::Error>() || cause.is::<native_tls::Error>()
    };
    fault(
        (error.is_closed() || error.source().is_some_and(is_link)) && !blames_certificate(&message),
        message,
    )
}

impl Session {
    fn prepare(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        if self.statements.len() == MOST_STATEMENTS {
            self.statements.clear();
        }
        let statement = self.client.prepare(sql).map_err(classify)?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    fn prepare_readable(&mut self, sql: &str) -> Result<Statement> {
        let statement = self.prepare(sql)?;
        if statement.columns().iter().all(|column| READ_DIRECTLY.contains(column.type_())) {
            return Ok(statement);
        }
        let cast = |(place, column): (usize, &postgres::Column)| match column.type_().kind() {
            _ if READ_DIRECTLY.contains(column.type_()) => format!("c{place}"),
            types::Kind::Array(_) | types::Kind::Composite(_) => format!("to_json(c{place})"),
            _ => format!("c{place}::text"),
        };
        let casts = Vec::from_iter(statement.columns().iter().enumerate().map(cast));
        let names = Vec::from_iter((0..casts.len()).map(|place| format!("c{place}")));
        self.prepare(&format!(
            "SELECT {} FROM {} AS q({})",
            casts.join(", "),
            subquery(sql),
            names.join(", ")
        ))
    }
}

impl Connect for Session {
    type Config = (postgres::Config, MakeTlsConnector);

    fn connect((config, tls): &Self::Config) -> Result<Self> {
        let mut client = config.connect(tls.clone()).map_err(classify)?;
        client.batch_execute("SET TimeZone = 'UTC'; SET DateStyle = 'ISO'").map_err(classify)?;
        Ok(Self { client, tls: tls.clone(), statements: HashMap::default() })
    }

    fn is_alive(&mut self) -> bool {
        self.client.is_valid(CONNECT_TIMEOUT).is_ok()
    }
}

impl Driver for Session {
    type Client = Client;

    const SCHEMES: &[&str] = &["postgres", "postgresql"];
    const QUOTE: char = '"';
    const TABLE_OPTIONS: &str = "";
    const UPDATES_TWICE: bool = false;
    const TEXT_MAY_HAVE_NUL: bool = false;

    fn configure(address: &mut Address) -> Result<Self::Config> {
        let authority = address.take("sslrootcert");
        let mode =
            address.take_choice("sslmode", &["disable", "prefer", "require", "verify-ca", "verify-full"])?;
        let mode = mode.unwrap_or(if authority.is_some() { "verify-full" } else { "prefer" });
        let mut tls = TlsConnector::builder();
        tls.danger_accept_invalid_certs(!mode.starts_with("verify") && authority.is_none());
        tls.danger_accept_invalid_hostnames(mode != "verify-full");
        if let Some(path) = authority.filter(|path| path != "system") {
            let unreadable =
                |cause: BoxError| Error::invalid(format_args!("the certificates in {path}: {cause}"));
            let pem = std::fs::read(&path).map_err(|cause| unreadable(cause.into()))?;
            for certificate in Certificate::stack_from_pem(&pem).map_err(|cause| unreadable(cause.into()))? {
                tls.add_root_certificate(certificate).disable_built_in_roots(true);
            }
        }
        let invalid = |error| address.blame(classify(error).of_kind(crate::error::ErrorKind::Invalid));
        let mut config: postgres::Config = address.url().as_str().parse().map_err(invalid)?;
        config.ssl_mode(match mode {
            "disable" => SslMode::Disable,
            "prefer" => SslMode::Prefer,
            _ => SslMode::Require,
        });
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(30)));
        Ok((config, MakeTlsConnector::new(tls.build().map_err(Error::permanent)?)))
    }

    fn client(&self) -> &Client {
        &self.client
    }

    fn client_mut(&mut self) -> &mut Client {
        &mut self.client
    }

    fn placeholder(number: usize) -> String {
        format!("${number}")
    }

    fn on_conflict(keys: &[String]) -> String {
        format!("ON CONFLICT ({}) DO UPDATE SET", keys.join(", "))
    }

    fn new_value(column: &str) -> String {
        format!("excluded.{column}")
    }

    /// Keys that differ here differ for any collation that ignores no more than case.
    fn sort_key(column: &str) -> String {
        format!("lower(rtrim({column}))")
    }

    /// A message may have 1 GB.
    fn most_bytes(&self) -> usize {
        1_000_000_000
    }

    fn check_transactional(&mut self, _: &str) -> Result<()> {
        Ok(())
    }

    fn run(&mut self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).map_err(classify)
    }

    fn describe(&mut self, sql: &str) -> Result<Description> {
        let statement = self.prepare(sql)?;
        let column =
            |column: &postgres::Column| Column { name: column.name().into(), kind: kind(column.type_()) };
        Ok(Description {
            columns: statement.columns().iter().map(column).collect(),
            parameters: statement.params().len(),
        })
    }

    fn execute(&mut self, sql: &str, values: impl Iterator<Item = Value>) -> Result<()> {
        let statement = self.prepare(sql)?;
        let rows = self.client.query_raw(&statement, bound(&statement, values));
        rows.and_then(|rows| rows.count()).map(drop).map_err(classify)
    }

    fn query(
        &mut self,
        sql: &str,
        values: Vec<Value>,
        mut take: impl FnMut(&[Value]) -> Result<bool>,
    ) -> Result<()> {
        let (statement, query) = (self.prepare_readable(sql)?, self.client.cancel_token());
        let mut rows =
            self.client.query_raw(&statement, bound(&statement, values.into_iter())).map_err(classify)?;
        let mut values = vec![Value::Null; statement.columns().len()];
        while let Some(row) = rows.next().map_err(classify)? {
            for (place, value) in values.iter_mut().enumerate() {
                let Raw(bytes) = row.try_get(place).map_err(classify)?;
                read(value, row.columns()[place].type_(), bytes).map_err(Error::permanent)?;
            }
            let wants_more = take(&values);
            if !matches!(wants_more, Ok(true)) {
                // Closing the connection would read all the other rows first.
                let _read_to_the_end_otherwise = query.cancel_query(self.tls.clone());
                return wants_more.map(drop);
            }
        }
        Ok(())
    }
}

fn kind(of: &Type) -> Kind {
    match *of {
        Type::INT2 | Type::INT4 | Type::INT8 => Kind::Whole,
        Type::TIMESTAMP | Type::TIMESTAMPTZ => Kind::DateTime,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR => Kind::Text,
        Type::BYTEA => Kind::Binary,
        _ if of.name() == "citext" => Kind::Text,
        _ => Kind::Other,
    }
}

fn bound(statement: &Statement, values: impl Iterator<Item = Value>) -> Vec<Value> {
    let mut kinds = statement.params().iter().map(kind);
    values.map(|value| kinds.next().and_then(|kind| kind.convert(&value)).unwrap_or(value)).collect()
}

/// A column's bytes, unless it is NULL.
struct Raw<'a>(Option<&'a [u8]>);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Result<Self, BoxError> {
        Ok(Self(Some(bytes)))
    }

    fn from_sql_null(_: &Type) -> Result<Self, BoxError> {
        Ok(Self(None))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// Replaces the value of the row before, and reuses the memory of its text.
#[inline]
fn read(value: &mut Value, of: &Type, bytes: Option<&[u8]>) -> Result<(), BoxError> {
    *value = match (bytes, of) {
        (None, _) => Value::Null,
        (Some(bytes), &Type::BOOL) => Value::Bool(bool::from_sql(of, bytes)?),
        (Some(bytes), &Type::INT2) => Value::Int(i16::from_sql(of, bytes)?.into()),
        (Some(bytes), &Type::INT4) => Value::Int(i32::from_sql(of, bytes)?.into()),
        (Some(bytes), &Type::INT8) => Value::Int(i64::from_sql(of, bytes)?),
        (Some(bytes), &Type::FLOAT4) => Value::Float(f32::from_sql(of, bytes)?.into()),
        (Some(bytes), &Type::FLOAT8) => Value::Float(f64::from_sql(of, bytes)?),
        (Some(bytes), &Type::BYTEA) => Value::Bytes(bytes.to_vec()),
        (Some(bytes), &Type::TIMESTAMP | &Type::TIMESTAMPTZ) => match i64::from_sql(of, bytes)? {
            i64::MIN => Value::Text("-infinity".into()),
            i64::MAX => Value::Text("infinity".into()),
            micros => Value::Time(micros.saturating_add(MICROS_UNTIL_2000), *of == Type::TIMESTAMPTZ),
        },
        (Some(bytes), _) => {
            let mut text = if let Value::Text(text) = value { std::mem::take(text) } else { String::new() };
            str::from_utf8(bytes)?.clone_into(&mut text);
            Value::Text(text)
        }
    };
    Ok(())
}

/// Whatever has no binary form here goes as text, which the server reads as it would a literal.
impl ToSql for Value {
    types::to_sql_checked!();

    fn encode_format(&self, to: &Type) -> Format {
        match (self, to) {
            (Self::Int(number), &Type::INT4) if i32::try_from(*number).is_ok() => Format::Binary,
            (Self::Int(_), &Type::INT8)
            | (Self::Float(_), &Type::FLOAT8)
            | (Self::Time(..), &Type::TIMESTAMP | &Type::TIMESTAMPTZ)
            | (_, &Type::BYTEA) => Format::Binary,
            _ => Format::Text,
        }
    }

    fn to_sql(&self, to: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        match (self, self.encode_format(to), to) {
            (Self::Null, ..) => return Ok(IsNull::Yes),
            (Self::Int(number), Format::Binary, &Type::INT4) => return (*number as i32).to_sql(to, out),
            (Self::Int(number), _, &Type::INT8) => return number.to_sql(to, out),
            (Self::Float(number), _, &Type::FLOAT8) => return number.to_sql(to, out),
            (Self::Time(micros, _), _, &Type::TIMESTAMP | &Type::TIMESTAMPTZ) => {
                return (micros - MICROS_UNTIL_2000).to_sql(to, out);
            }
            (Self::Nested(list), ..) if matches!(to.kind(), types::Kind::Array(_)) => write_array(list, out)?,
            _ => self.with_bytes(|bytes| out.extend_from_slice(bytes)),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

fn write_array(element: &serde_json::Value, out: &mut BytesMut) -> std::fmt::Result {
    let serde_json::Value::Array(elements) = element else {
        let text = element.as_str().map_or_else(|| element.to_string(), str::to_owned);
        return match element.is_null() {
            true => out.write_str("NULL"),
            false => write!(out, "\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
        };
    };
    out.write_char('{')?;
    for (place, element) in elements.iter().enumerate() {
        out.write_str(if place > 0 { "," } else { "" })?;
        write_array(element, out)?;
    }
    out.write_char('}')
}
