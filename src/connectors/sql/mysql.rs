//! MySQL and MariaDB, on the `mysql` crate.

use std::path::PathBuf;

use jiff::civil::DateTime;
use mysql::consts::{ColumnFlags, ColumnType};
use mysql::prelude::Queryable;
use mysql::{Conn, DriverError, Opts, OptsBuilder, SslOpts, Value as Raw};

use super::driver::{Column, Description, Driver, Kind};
use crate::connectors::server::address::Address;
use crate::connectors::server::pool::Connect;
use crate::connectors::server::value::{Value, date_time};
use crate::connectors::server::{CONNECT_TIMEOUT, blames_certificate, fault};
use crate::error::{Error, Result};

/// Strict, so that a value that does not fit is an error. The timeout lets a slow job pause a query for a day.
const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', net_write_timeout = 86400, \
                       sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')";
/// The errors of a server that is busy, full, read-only or shutting down, and of lost locks and links.
const PASSING: [u16; 20] = [
    1021, 1040, 1047, 1053, 1114, 1158, 1159, 1160, 1161, 1180, 1181, 1203, 1205, 1213, 1226, 1290, 1317,
    1836, 1927, 4031,
];
const BINARY_CHARACTER_SET: u16 = 63;

pub struct Session {
    connection: Conn,
    most_bytes: usize,
}

fn classify(error: mysql::Error) -> Error {
    use DriverError::{
        ConnectTimeout, CouldNotConnect, PacketOutOfSync, SetupError, Timeout, UnexpectedPacket,
    };
    match error {
        mysql::Error::MySqlError(error) => fault(PASSING.contains(&error.code), error),
        mysql::Error::IoError(error) => fault(true, error),
        mysql::Error::CodecError(error) => fault(true, error),
        mysql::Error::TlsError(error) => fault(!blames_certificate(&error.to_string()), error),
        mysql::Error::DriverError(error) => fault(
            matches!(
                error,
                ConnectTimeout
                    | CouldNotConnect(_)
                    | PacketOutOfSync
                    | SetupError
                    | Timeout
                    | UnexpectedPacket
            ),
            error,
        ),
        other => fault(false, other),
    }
}

impl Connect for Session {
    type Config = Opts;

    fn connect(config: &Opts) -> Result<Self> {
        let mut connection = Conn::new(config.clone()).map_err(classify)?;
        connection.query_drop(SESSION).map_err(classify)?;
        let packet: Option<usize> =
            connection.query_first("SELECT @@max_allowed_packet").map_err(classify)?;
        Ok(Self { connection, most_bytes: packet.unwrap_or(1 << 20).saturating_sub(64) })
    }

    fn is_alive(&mut self) -> bool {
        self.connection.ping().is_ok()
    }
}

impl Driver for Session {
    type Client = Conn;

    const SCHEMES: &[&str] = &["mysql"];
    const QUOTE: char = '`';
    const TABLE_OPTIONS: &str = " ENGINE=InnoDB";
    const UPDATES_TWICE: bool = true;
    const TEXT_MAY_HAVE_NUL: bool = true;

    fn configure(address: &mut Address) -> Result<Opts> {
        let authority = address.take("ssl-ca").map(PathBuf::from);
        let mode =
            address.take_choice("ssl-mode", &["DISABLED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY"])?;
        let mode = mode.unwrap_or(if authority.is_some() { "VERIFY_IDENTITY" } else { "DISABLED" });
        let tls = SslOpts::default()
            .with_root_cert_path(authority.clone())
            .with_danger_accept_invalid_certs(mode == "REQUIRED" && authority.is_none())
            .with_danger_skip_domain_validation(mode != "VERIFY_IDENTITY");
        let given =
            Opts::from_url(address.url().as_str()).map_err(|cause| address.blame(Error::invalid(cause)))?;
        let options = OptsBuilder::from_opts(given.clone())
            .ssl_opts((mode != "DISABLED").then_some(tls))
            // The client would go over to a socket file on this machine, which may be another server's.
            .prefer_socket(false)
            .tcp_connect_timeout(given.get_tcp_connect_timeout().or(Some(CONNECT_TIMEOUT)))
            .tcp_keepalive_time_ms(given.get_tcp_keepalive_time_ms().or(Some(30_000)));
        Ok(options.into())
    }

    fn client(&self) -> &Conn {
        &self.connection
    }

    fn client_mut(&mut self) -> &mut Conn {
        &mut self.connection
    }

    fn placeholder(_: usize) -> String {
        "?".into()
    }

    fn on_conflict(_: &[String]) -> String {
        "ON DUPLICATE KEY UPDATE".into()
    }

    fn new_value(column: &str) -> String {
        format!("VALUES({column})")
    }

    fn sort_key(column: &str) -> String {
        format!("WEIGHT_STRING(RTRIM({column}))")
    }

    fn most_bytes(&self) -> usize {
        self.most_bytes
    }

    fn check_transactional(&mut self, table: &str) -> Result<()> {
        let sql = "SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine) \
                   WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ? AND transactions <> 'YES'";
        let place = table.split_once('.').map_or((None, table), |(schema, name)| (Some(schema), name));
        self.connection.exec_first(sql, place).map_err(classify)?.map_or(Ok(()), |engine: String| {
            Err(Error::permanent(format!(
                "the table {table:?} is stored by {engine}, which has no transactions, so a crash would double rows; \
                 use InnoDB, or accept that with `at_least_once`"
            )))
        })
    }

    fn run(&mut self, sql: &str) -> Result<()> {
        self.connection.query_drop(sql).map_err(classify)
    }

    fn describe(&mut self, sql: &str) -> Result<Description> {
        let statement = self.connection.prep(sql).map_err(classify)?;
        let column =
            |column: &mysql::Column| Column { name: column.name_str().into_owned(), kind: kind(column) };
        let columns = statement.columns().iter().map(column).collect();
        Ok(Description { columns, parameters: statement.num_params().into() })
    }

    fn execute(&mut self, sql: &str, values: impl Iterator<Item = Value>) -> Result<()> {
        // A procedure may fail after it has given rows, and dropping those would drop the error too.
        let mut results =
            self.connection.exec_iter(sql, Vec::from_iter(values.map(to_raw))).map_err(classify)?;
        while let Some(mut rows) = results.iter() {
            rows.try_for_each(|row| row.map(drop)).map_err(classify)?;
        }
        Ok(())
    }

    fn query(
        &mut self,
        sql: &str,
        values: Vec<Value>,
        mut take: impl FnMut(&[Value]) -> Result<bool>,
    ) -> Result<()> {
        let values = Vec::from_iter(values.into_iter().map(to_raw));
        let mut rows = self.connection.exec_iter(sql, values).map_err(classify)?;
        let (columns, mut values) = (rows.columns().as_ref().to_vec(), Vec::new());
        while let Some(row) = rows.next() {
            values.clear();
            values.extend(row.map_err(classify)?.unwrap().into_iter().zip(&columns).map(from_raw));
            let wants_more = take(&values);
            if !matches!(wants_more, Ok(true)) {
                // Dropping it would read all the other rows first.
                std::mem::forget(rows);
                return wants_more.map(drop);
            }
        }
        Ok(())
    }
}

fn kind(column: &mysql::Column) -> Kind {
    use ColumnType::*;
    match column.column_type() {
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG => {
            Kind::Whole
        }
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => Kind::DateTime,
        _ if column.flags().intersects(ColumnFlags::ENUM_FLAG | ColumnFlags::SET_FLAG) => Kind::Unordered,
        other if !other.is_character_type() => Kind::Other,
        _ if column.character_set() == BINARY_CHARACTER_SET => Kind::Binary,
        _ => Kind::Text,
    }
}

fn to_raw(value: Value) -> Raw {
    match value {
        Value::Null => Raw::NULL,
        Value::Bool(value) => Raw::Int(value.into()),
        Value::Int(value) => Raw::Int(value),
        Value::Unsigned(value) => Raw::UInt(value),
        Value::Float(value) => Raw::Double(value),
        Value::Text(text) => Raw::Bytes(text.into()),
        Value::Bytes(bytes) => Raw::Bytes(bytes),
        Value::Time(micros, _) => date_time(micros).filter(|it| it.year() >= 0).map_or_else(
            || Raw::Bytes(value.to_string().into()),
            |it| {
                let [month, day, hour, minute, second] =
                    [it.month(), it.day(), it.hour(), it.minute(), it.second()].map(|part| part as u8);
                Raw::Date(
                    it.year() as u16,
                    month,
                    day,
                    hour,
                    minute,
                    second,
                    it.subsec_nanosecond() as u32 / 1000,
                )
            },
        ),
        Value::Nested(json) => Raw::Bytes(json.to_string().into()),
    }
}

#[inline]
fn from_raw((raw, column): (Raw, &mysql::Column)) -> Value {
    match raw {
        Raw::NULL => Value::Null,
        Raw::Int(value) => Value::Int(value),
        Raw::UInt(value) => Value::of_unsigned(value),
        Raw::Float(value) => Value::Float(value.into()),
        Raw::Double(value) => Value::Float(value),
        Raw::Bytes(bits) if column.column_type() == ColumnType::MYSQL_TYPE_BIT => {
            Value::of_unsigned(bits.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
        }
        Raw::Bytes(bytes) if kind(column) == Kind::Binary => Value::Bytes(bytes),
        Raw::Bytes(bytes) => Value::of_text_or_bytes(bytes),
        Raw::Date(year, month, day, hour, minute, second, micros) => {
            let [month, day, hour, minute, second] =
                [month, day, hour, minute, second].map(|part| part as i8);
            match DateTime::new(year as i16, month, day, hour, minute, second, micros as i32 * 1000) {
                Ok(time) if kind(column) == Kind::DateTime => {
                    Value::of_date_time(time, column.column_type() == ColumnType::MYSQL_TYPE_TIMESTAMP)
                }
                // A date, or one such as 0000-00-00.
                _ => Value::Text(format!("{year:04}-{month:02}-{day:02}")),
            }
        }
        Raw::Time(is_negative, days, hours, minutes, seconds, micros) => {
            let (sign, hours) = (if is_negative { "-" } else { "" }, days * 24 + u32::from(hours));
            let fraction = if micros > 0 { format!(".{micros:06}") } else { String::new() };
            Value::Text(format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}"))
        }
    }
}
