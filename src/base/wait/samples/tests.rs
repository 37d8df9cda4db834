use serde_json::json;

use super::*;

const K6: &str = "metric_name,timestamp,metric_value,status,name
http_reqs,1700000000,1.000000,200,/a
http_req_duration,1700000000,40.000000,200,/a
data_received,1700000000,1500.000000,,
http_req_duration,1700000001,60.000000,500,/b
";

fn millis(mut keys: Value, text: &str) -> Result<Vec<f64>> {
    keys["samples"] = "times.csv".into();
    let times = serde_json::from_value::<Samples>(keys).unwrap().parse(text)?;
    Ok(times.into_iter().map(|nanos| nanos as f64 / 1e6).collect())
}

#[track_caller]
fn assert_refused(keys: Value, text: &str, cause: &str) {
    let error = format!("{:#}", millis(keys, text).unwrap_err());
    assert!(error.contains(cause), "{error}");
}

#[test]
fn files_as_people_save_them_give_the_same_times() {
    for text in [
        "status,time_ms\n200,1.5\n500,20\n",
        "Export of Monday\r\n\r\n Status ; Time (MS) \r\n200;1,5\r\n;\r\n500;20\r\n",
        "Export of Monday, by day; all\ncall,time_ms\nnone,\na,1.5\nb,20\n",
        "time ms\tstatus\n1.5\t200\n20\t500",
        " status | time_ms\n--------+--------\n    200 |     1.5\n    500 |      20\n(2 rows)\n",
        "1500us\n0.02 s\n",
        "status,latency\n,ms\n200,1.5\n500,20\n",
        "status,latency/ms\n200,1.5\n500,20\n",
    ] {
        assert_eq!(millis(json!({}), text).unwrap(), [1.5, 20.0], "{text}");
    }
    assert_eq!(millis(json!({ "column": "db_ms" }), "api_ms,DB ms\n1,2\n").unwrap(), [2.0]);
}

#[test]
fn a_separator_inside_a_cell_is_text() {
    for agent in ["\"Mozilla/5.0 (X11; Linux)\"", "a;5", "a|b", "\"a\tb\""] {
        let text = format!("duration_ms,user_agent\n12,{agent}\n14,{agent}\n");
        assert_eq!(millis(json!({}), &text).unwrap(), [12.0, 14.0], "{agent}");
    }
}

#[test]
fn a_rate_is_not_a_time() {
    for rate in ["req/s", "Requests per sec", "req_s", "Throughput (MB/s)", "rows / sec"] {
        let text = format!("time,latency,{rate}\n10:00,12ms,500\n10:01,14ms,600\n");
        assert_eq!(millis(json!({}), &text).unwrap(), [12.0, 14.0], "{rate}");
        assert_refused(json!({}), &format!("{rate}\n500\n"), "unit is not given");
    }
}

#[test]
fn where_picks_the_rows_of_one_metric() {
    let keys = |conditions| json!({ "column": "metric_value", "unit": "ms", "where": conditions });
    assert_refused(keys(json!({})), K6, "`where = { metric_name = \"..\" }`");
    assert_refused(keys(json!({ "status": 200 })), K6, "There are: http_req_duration, http_reqs");
    assert_refused(keys(json!({ "metric_name": "duration" })), K6, "there are: data_received, http_req_");
    assert_eq!(millis(keys(json!({ "metric_name": "http_req_duration" })), K6).unwrap(), [40.0, 60.0]);
    let failed = json!({ "metric_name": "http_req_duration", "status": [500, 503] });
    assert_eq!(millis(keys(failed), K6).unwrap(), [60.0]);
}

#[test]
fn rows_with_different_names_need_no_choice_if_all_are_times() {
    assert_eq!(millis(json!({}), "metric,time_ms\ndb,1\napi,2\n").unwrap(), [1.0, 2.0]);
    assert_eq!(millis(json!({ "unit": "ms" }), "name,latency\ndb,1\napi,2\n").unwrap(), [1.0, 2.0]);
}

#[test]
fn a_table_of_counts_or_percentiles_is_named_even_if_a_column_is_chosen() {
    for (text, kind) in [
        (include_str!("../../../../tests/fixtures/files/histogram.csv"), "it is a histogram"),
        (include_str!("../../../../tests/fixtures/files/percentiles.csv"), "it is a table of percentiles"),
        (include_str!("../../../../tests/fixtures/files/handler.prom"), "write `histogram` in place of"),
        ("n;latency_ms\n10;1000\n90;100\n900;10\n", "it is a histogram"),
        ("what,latency_ms\n50%,10\n99th,100\nP(99.9),500\nmax,900\n", "it is a table of percentiles"),
        ("quantile,latency_ms\n0.5,10\n0.99,100\n", "it is a table of percentiles"),
    ] {
        assert_refused(json!({}), text, kind);
        assert_refused(json!({ "column": "latency_ms" }), text, kind);
    }
    assert_refused(json!({ "unit": "ms" }), "bucket,count\n0-10,900\n10-100,90\n", "it is a histogram");
    assert_eq!(millis(json!({}), "partition,time_ms\np0,1\np1,2\n").unwrap(), [1.0, 2.0]);
}

#[test]
fn a_second_column_of_numbers_needs_a_choice_unless_it_only_describes_the_calls() {
    let time_axis = include_str!("../../../../tests/fixtures/files/time-axis.csv");
    assert_eq!(millis(json!({ "column": "value", "unit": "ms" }), time_axis).unwrap(), [12.0, 15.0, 11.0]);
    for text in [time_axis, "t_s,y\n0,5\n1,5\n0,6\n", "time_ms,orders\n100,90\n10,900\n1000,10\n"] {
        assert_refused(json!({}), text, "name one with `column`");
    }
    for other in ["HTTP status,200,500", "order_id,7,3", "time,1780000000,1780000009", ",0,1", "call,1,2"] {
        let rows =
            other.split(',').zip(["time_ms", "5", "7"]).map(|(other, time)| format!("{other},{time}\n"));
        assert_eq!(millis(json!({}), &rows.collect::<String>()).unwrap(), [5.0, 7.0], "{other}");
    }
}

#[test]
fn a_first_row_that_cannot_be_read_is_not_left_out() {
    let text = include_str!("../../../../tests/fixtures/files/first-row-dropped.csv");
    assert_refused(
        json!({ "column": "Value", "unit": "ms" }),
        text,
        "line 3: `1,050.50` is not a time: write a",
    );
    for first in ["1,050.50", "1 050", "<5", "timeout"] {
        for keys in [json!({}), json!({ "column": "time_ms" })] {
            assert_refused(keys, &format!("call;time_ms\na;{first}\nb;5\n"), &format!("line 2: `{first}`"));
        }
    }
    assert_refused(json!({ "unit": "ms" }), "a;1,050.50\na;49.50\n", "line 1: `1,050.50`");
}

#[test]
fn a_missing_unit_is_asked_for_and_none_is_suggested() {
    assert_refused(json!({}), "latency\n0.04\n", r#"Which is it? Set `unit` to "s", "ms", "us" or "ns""#);
}

#[test]
fn what_is_ambiguous_names_its_cause() {
    for (text, cause) in [
        ("call,time_ms\na,5\nTotal,5\n", "line 3 is a total"),
        ("time\n5\n", "column `time`, line 2: the unit is not given"),
        ("status,time_ms\n200,\n", "column `time_ms` holds no time"),
        ("api_ms,db_ms\n1,2\n", "name one with `column`"),
        ("since_start_s,latency\n1,12\n", "There are: since_start_s, latency"),
        ("duration\n1m30s\n2m5s\n45s\n", "line 2: `1m30s` is not a time"),
        ("duration_s\n1:30\n45\n", "line 2: `1:30` is not a time"),
        ("latency_ms,count\n10,9900\n1000,100\n", "it is a histogram, in which `count` counts"),
        ("Percentile,latency_ms\np50,10\np99,500\n", "p50 = "),
        ("time_ms\n1,5\n", "line 2 has more cells"),
        ("1,5 ms\n", "none has a name"),
        ("time_ms\n\"1,500\"\n", "decimals or thousands"),
        ("call;time_ms\na;1,5\nb;1.500\n", "decimals or thousands"),
        ("time_ms\r\n\r\n5\r\nn/a\r\n", "line 4: `n/a` is not a time"),
        ("latency,unit\n12,ms\n1,s\n", "`where = { unit"),
    ] {
        assert_refused(json!({}), text, cause);
    }
    assert_refused(json!({ "unit": "ms" }), "Exported,2024\ntime\n5\n", "remove a title");
    assert_refused(json!({ "unit": "ms" }), "Exported,2024\nfive\n", "line 2 has fewer cells");
}
