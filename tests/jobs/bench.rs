//! `partita bench`.

use crate::support::{Path, partita, run, scratch};

#[test]
fn the_benchmarks_check_their_data_and_write_every_format() {
    let folder = scratch();
    let bench = |path: Path, arguments: &[&str]| {
        let mut command = partita();
        run(command
            .envs(path.variables().iter().copied())
            .args(["bench", "--batch", "0", "--step", "64"])
            .args(arguments))
    };
    for path in [Path::Shm, Path::Tcp].into_iter().filter(|path| path.enabled()) {
        let outcome = bench(path, &["-n", "3", "--max-size", "256KiB", "--format", "json"]);
        let results: serde_json::Value = serde_json::from_str(&outcome.assert_success().stdout).unwrap();
        assert_eq!((results["format"].as_u64(), results["ranks"].as_u64()), (Some(1), Some(3)));
        let rows = results["rows"].as_array().unwrap();
        for series in ["bulk send", "4096 partitions", "fetch-add", "allreduce, overlapped", "Put_notify"] {
            let row = rows.iter().find(|row| row["series"] == series).expect(series);
            assert!(["min_us", "median_us", "max_us"].map(|time| row[time].as_f64().unwrap()).is_sorted(), "{row}");
        }
    }
    if Path::Shm.enabled() {
        let path = Path::Shm;
        let file = folder.path().join("results");
        for (format, start, text) in [
            ("svg", "<svg", "16 partitions"),
            (
                "csv",
                "format,ranks,transport,suite,series,bytes,operations,median_us,",
                "1,2,shm,partitioned,bulk send,8,1,",
            ),
            ("table", "2 ranks, transport shm", "512B"),
        ] {
            bench(path, &["partitioned", "--max-size", "512", "--format", format, "-o", file.to_str().unwrap()])
                .assert_success();
            let written = std::fs::read_to_string(&file).unwrap();
            assert!(written.starts_with(start) && written.contains(text), "{written}");
        }
        bench(path, &["--max-size", "2GiB"]).assert_failure("between 8 bytes and 1GiB");
        bench(path, &["-o", "/nonexistent/results"]).assert_failure("cannot write /nonexistent/results");
    }
}
