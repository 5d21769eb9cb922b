//! Reads a table of students through a source, and writes each class's average score through a sink.
//!
//! `MYSQL_URL=mysql://user:password@localhost/school cargo run --features mysql --example mysql_students`

use greenwave::MySql;
use greenwave::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
struct Student {
    id: u64,
    name: String,
    class: String,
    score: u32,
}

#[derive(Serialize)]
struct ClassScore {
    class: String,
    students: u32,
    average: f64,
}

fn main() -> Result<(), BoxError> {
    let db = MySql::new(&std::env::var("MYSQL_URL").map_err(|_| "set MYSQL_URL")?)?;
    for sql in [
        "CREATE TABLE IF NOT EXISTS students (id BIGINT UNSIGNED PRIMARY KEY, name TEXT, class VARCHAR(9), score INT)",
        "CREATE TABLE IF NOT EXISTS class_scores (class VARCHAR(9) PRIMARY KEY, students INT, average DOUBLE)",
        "INSERT IGNORE INTO students VALUES (1, 'Ada', '5a', 95), (2, 'Bao', '5a', 70), (3, 'Chidi', '5a', 75), \
         (4, 'Dana', '5b', 88), (5, 'Emre', '5b', 77)",
    ] {
        db.execute(sql, ())?;
    }

    let job = Job::new("students").restart(Restart::fixed_delay(3, Duration::from_secs(1)));
    job.source(db.query::<Student>("SELECT id, name, class, score FROM students").order_by("id"))
        .map(|student| (student.class, 1, student.score))
        .key_by_ref(|totals| &totals.0)
        .reduce(|(class, students, sum), (_, one, score)| (class, students + one, sum + score))
        .map(|(class, students, sum)| ClassScore {
            class,
            students,
            average: f64::from(sum) / f64::from(students),
        })
        .write_to(db.upsert("class_scores", ["class"]));
    println!("{}; see the table class_scores", job.run()?);
    Ok(())
}
