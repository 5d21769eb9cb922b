//! The examples that need a server, run as their users would.

use std::io::Write;
use std::process::Command;

use greenwave::MySql;
use rdkafka::mocking::MockCluster;

use crate::servers::*;

fn example(name: &str) -> Command {
    Command::new(std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name))
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn mysql_students_averages_each_class_however_often_it_runs() {
    let _turn = MYSQL.share();
    (0..2).for_each(|_| drop(output(&mut example("mysql_students"))));
    let averages = MySql::new(&MYSQL.url())
        .unwrap()
        .query::<(String, i64, f64)>("SELECT * FROM class_scores ORDER BY 1");
    assert_eq!(read(averages), [("5a".to_owned(), 3, 80.0), ("5b".to_owned(), 2, 82.5)]);
}

#[test]
fn socket_to_mysql_counts_words() {
    let (_turn, server) = (MYSQL.share(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let folder = crate::support::Folder::new();
    let mut command = example("socket_to_mysql");
    let mut child =
        command.arg(server.local_addr().unwrap().to_string()).arg(folder.path("state")).spawn().unwrap();
    server.accept().unwrap().0.write_all("to be or\nnot to be 🚦\n".as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
    let counts =
        MySql::new(&MYSQL.url()).unwrap().query::<(String, i64)>("SELECT * FROM word_counts ORDER BY 1");
    let expected = [("be", 2), ("not", 1), ("or", 1), ("to", 2), ("🚦", 1)];
    assert_eq!(read(counts), expected.map(|(word, count)| (word.to_owned(), count)));
}

fn cars_in_the_sample() -> i64 {
    let sample = include_str!("../../examples/data/passages.csv");
    sample.lines().skip(1).map(|line| line.rsplit(',').next().unwrap().parse::<i64>().unwrap()).sum()
}

#[test]
fn redis_totals_adds_each_car_once_over_tls() {
    let (_turn, folder) = (REDIS.share(), crate::support::Folder::new());
    for _ in 0..2 {
        let mut command = example("redis_totals");
        output(
            command
                .arg(folder.path("state"))
                .env("REDIS_URL", crate::redis::tls_url())
                .env("SSL_CERT_FILE", certificate()),
        );
    }
    assert_eq!(crate::redis::ask::<Vec<i64>>(("HVALS", "cars")).iter().sum::<i64>(), cars_in_the_sample());
}

#[test]
fn kafka_traffic_counts_every_car() {
    let cluster = MockCluster::new(1).unwrap();
    ["passages", "car-counts"].iter().for_each(|topic| cluster.create_topic(topic, 4, 1).unwrap());
    let url = format!("kafka://{}", cluster.bootstrap_servers());
    output(example("kafka_traffic").arg("load").env("KAFKA_URL", &url));
    output(example("kafka_traffic").arg("count").env("KAFKA_URL", &url));
    let counts =
        greenwave::Kafka::new(&url).unwrap().read_json::<greenwave::WindowResult<String, i64>>("car-counts");
    assert_eq!(read(counts.until_end()).iter().map(|it| it.value).sum::<i64>(), cars_in_the_sample());
}
