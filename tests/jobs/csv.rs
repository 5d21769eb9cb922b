//! CSV as people really save it.

use std::collections::BTreeMap;

use greenwave::prelude::*;
use greenwave::{DateOrder, ErrorKind, TimeFormat};
use serde::de::DeserializeOwned;

use crate::support::*;

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Passage {
    timestamp: Timestamp,
    sensor: String,
    cars: u32,
}

fn read_with<T: DeserializeOwned + Clone + Send + 'static>(
    contents: impl AsRef<[u8]>,
    configure: impl Fn(Csv<T>) -> Csv<T>,
) -> greenwave::Result<Vec<T>> {
    let (folder, job) = (Folder::new(), Job::new("test"));
    let rows = job.source(configure(Csv::file(folder.write("in.csv", contents)))).collect();
    job.run().map(|_| rows.take())
}

fn read(contents: impl AsRef<[u8]>) -> greenwave::Result<Vec<Passage>> {
    read_with(contents, |csv| csv)
}

#[test]
fn every_way_of_saving_a_table_gives_the_same_rows() {
    let passage = |millis, sensor: &str, cars| Passage {
        timestamp: Timestamp::from_millis(millis),
        sensor: sensor.into(),
        cars,
    };
    for contents in [
        "timestamp,sensor,cars\n1000,north,3\n2000,old road,4\n",
        "timestamp,sensor,cars\n1000,north,3\n2000,old road,4",
        "timestamp,sensor,cars\n1000,north,3E+00\n2000,old road,4.00E+00",
        "\u{feff}timestamp;sensor;cars\r\n1000;north;3\r\n2000;old road;4\r\n",
        "timestamp\tsensor\tcars\r1000\tnorth\t3\r2000\told road\t4\r",
        "Cars|Time Stamp|SENSOR\n3|1970-01-01 00:00:01|north\n4.0|1970-01-01T00:00:02Z|old road\n",
        "\"timestamp\",\"sensor\",\"cars\"\n\"1000\",\"north\",\"3\"\n2000, \"old road\" ,4\n",
        "timestamp, sensor, cars\n1000, north , 3\n\n , ,\n2000, old road, +4\n\n\n",
        "Cars, by sensor\nsep=;\n;;\n\ntimestamp;sensor;cars\n1000;north;3\n2000;old road;4\n",
        ",note,sensor,cars,timestamp,\n,\"a, \"\"b\"\"\nc\",north,3,1000,\n,5\" pipe,old road,4,2000\n",
        "timestamp,sensor,cars\n1000,north,3,,\n\u{feff}Timestamp,Sensor,Cars\n2000,old road,4\n",
    ] {
        assert_eq!(
            read(contents).unwrap(),
            [passage(1000, "north", 3), passage(2000, "old road", 4)],
            "{contents:?}"
        );
    }
}

#[test]
fn a_file_with_no_rows_is_empty_input() {
    for contents in ["", "\u{feff}", "\r\n\r\n", "timestamp,sensor,cars", "timestamp;sensor;cars\n;;\n"] {
        assert_eq!(read(contents).unwrap(), [], "{contents:?}");
    }
}

#[test]
fn a_bad_row_is_refused_with_its_file_line_column_and_cause() {
    let body = |row: &[u8]| [b"timestamp,sensor,cars\n1,\"two\nlines\",1\n", row, b"\n3,c,1\n"].concat();
    for (contents, words) in [
        (body(b"2,b,many"), "in.csv line 4, column 3 (cars): \"many\" is not a whole number"),
        (body(b"2,b,-1"), "line 4, column 3 (cars): \"-1\" is not a whole number from 0"),
        (body(b"2,b,1.000"), "line 4, column 3 (cars)"),
        (body(b"2,b,1.23E+11"), "line 4, column 3 (cars): \"1.23E+11\" is not a whole number"),
        (body(b"2,b,"), "line 4, column 3 (cars): it is empty"),
        (body(b"noon,b,1"), "line 4, column 1 (timestamp): \"noon\" is not a time"),
        (body(b"03/04/2024,b,1"), "day-first or month-first"),
        (body(b"2,b"), "line 4: it has 2 cell(s)"),
        (body(b"2,b,1,234"), "line 4: it has 4 cell(s)"),
        (body(b"2,\"b,1"), "line 4, column 2: its quote never closes"),
        (body(b"2,Stra\xdfe,1"), "line 4: it is not UTF-8"),
        (b"timestamp,sensor,count\n1,a,1\n".into(), "line 2: there is no column \"cars\""),
        (b"1,a,1\n2,b,1\n".into(), "line 1: there is no header with the columns timestamp, sensor, cars"),
        (b"1,a,1\ntimestamp,sensor,cars\n".into(), "line 1: this row is above the header"),
        (b"timestamp,sensor,cars,Cars\n".into(), "columns 3 and 4 are both called \"cars\""),
        (b"\xff\xfet\0i\0m\0e\0\n\0".into(), "not UTF-8"),
    ] {
        let error = read(contents).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Data);
        assert_says(error, &[words]);
    }
}

#[test]
fn local_times_follow_the_zone_and_the_date_order() {
    let format =
        TimeFormat { zone: TimeZone::named("Europe/Paris").unwrap(), date_order: Some(DateOrder::DayFirst) };
    let rows = read_with::<Passage>("timestamp,sensor,cars\n03/04/2024 12:00,a,1\n", |csv| {
        csv.time_format(format.clone())
    });
    assert_eq!(rows.unwrap()[0].timestamp.to_string(), "2024-04-03T10:00:00Z");
}

#[test]
fn serde_attributes_tuples_and_maps_work() {
    #[derive(Clone, Debug, PartialEq, Deserialize)]
    enum Light {
        Green,
    }

    #[derive(Clone, Debug, PartialEq, Deserialize)]
    struct Rich {
        #[serde(alias = "colour")]
        light: Light,
        speed: Option<f64>,
        #[serde(default)]
        is_bus: bool,
    }

    let rich = |speed| Rich { light: Light::Green, speed, is_bus: false };
    assert_eq!(
        read_with::<Rich>("Colour;Speed\nGREEN;1,5\ngreen;\n", |csv| csv).unwrap(),
        [rich(Some(1.5)), rich(None)]
    );
    assert_eq!(read_with::<(u8, String)>("1;\" a \"\n", |csv| csv).unwrap(), [(1, " a ".into())]);
    let map = BTreeMap::from([("id".to_owned(), "007".to_owned())]);
    assert_eq!(read_with::<BTreeMap<String, String>>("id\n007\n", |csv| csv).unwrap(), [map]);
    let headerless =
        read_with::<Rich>("green,2\ngreen\n", |csv| csv.or_columns(["light", "speed"]).or_columns(["light"]));
    assert_eq!(headerless.unwrap(), [rich(Some(2.0)), rich(None)]);
}

#[test]
fn rows_with_line_breaks_inside_quotes_are_the_same_at_every_parallelism() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = || {
        String::from_iter(
            (0..random.usize(..60)).map(|_| ['a', '\n', '"', ',', '\r', 'é', ' '][random.usize(..7)]),
        )
    };
    let expected: Vec<(u32, String)> = (0..20_000).map(|number| (number, text())).collect();
    let contents: String = expected
        .iter()
        .map(|(number, text)| format!("{number},\"{}\"\n", text.replace('"', "\"\"")))
        .collect();
    let folder = Folder::new();
    let path = folder.write("in.csv", contents);
    for parallelism in [1, 2, 5] {
        let job = Job::new("test").parallelism(parallelism);
        let rows = job.source(Csv::<(u32, String)>::file(&path)).collect();
        job.run().unwrap();
        assert!(rows.take() == expected);
    }
}

#[test]
fn no_damage_to_a_file_causes_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut bytes =
            b"title\ntimestamp,sensor,cars\n1,\"a\"\"\n\",1\r\n2024-04-15 12:00,\xc3\xa9,2\n".to_vec();
        for _ in 0..random.u8(1..6) {
            let place = random.usize(..bytes.len());
            bytes[place] = b"\",;\n\r\t \xc3\0-1"[random.usize(..11)];
        }
        assert!(
            read(&bytes).err().is_none_or(|error| error.kind() == ErrorKind::Data),
            "{:?}",
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[test]
fn a_repeated_header_is_no_record_even_where_every_field_is_text() {
    #[derive(Clone, Debug, PartialEq, Deserialize)]
    struct Pair {
        a: String,
        b: String,
    }
    let pairs: Vec<Pair> = read_with("a,b\n1,b\n\u{feff}a,b\na,2\n", |csv| csv).unwrap();
    assert_eq!(Vec::from_iter(pairs.into_iter().map(|it| it.a + &it.b)), ["1b", "a2"]);
}
