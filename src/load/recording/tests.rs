//! Each tool's dump, as it is really written and saved, read as far as the messages that it would send.

use std::sync::Arc;

use serde_json::json;

use super::content::{RawBytes, RecordValue};
use super::info::{RecordingRemark, RecordingTool};
use super::{Recording, ReplayWindow};
use crate::base::clock::MILLISECOND;
use crate::base::units::Span;
use crate::load::{Replay, ReplaySettings};

const ALL: ReplayWindow = ReplayWindow::Part { from: Span::secs(0), duration: None };

fn recording(file: &[u8], window: ReplayWindow, id_field: Option<&str>) -> anyhow::Result<Arc<Recording>> {
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, file).unwrap();
    Recording::read(saved.path(), window, id_field, None).map(Arc::new)
}

fn as_recorded(recording: &Arc<Recording>) -> ReplaySettings {
    ReplaySettings { speed: 1.0, scale: 1.0, partitions: recording.metadata.source.partitions.unwrap_or(1) }
}

fn part(file: impl AsRef<[u8]>, window: ReplayWindow) -> Replay {
    let recording = recording(file.as_ref(), window, None).unwrap();
    Replay::new(Arc::clone(&recording), as_recorded(&recording)).unwrap()
}

fn replay(file: impl AsRef<[u8]>) -> Replay {
    part(file, ALL)
}

fn played(file: &str, change: impl FnOnce(ReplaySettings) -> ReplaySettings) -> Replay {
    let recording = recording(file.as_bytes(), ALL, None).unwrap();
    Replay::new(Arc::clone(&recording), change(as_recorded(&recording))).unwrap()
}

fn error(file: impl AsRef<[u8]>) -> String {
    format!("{:#}", recording(file.as_ref(), ALL, None).err().expect("a refusal"))
}

fn remarks(replay: &Replay) -> Vec<(RecordingRemark, u64)> {
    replay.info().source.remarks.into_iter().collect()
}

/// Each as `MILLISECOND PARTITION KEY VALUE HEADERS..`, with `-` for null.
fn messages(replay: &Replay) -> Vec<String> {
    let shown =
        |raw: Option<RawBytes<'_>>| raw.map_or("-".to_owned(), |raw| format!("'{}'", raw.0.escape_ascii()));
    let message = |number| {
        let content = replay.content(number);
        let mut key = Vec::new();
        let key = replay.write_key_of(number, &mut key).then_some(RawBytes(&key));
        let value = match content.value {
            RecordValue::Tombstone => shown(None),
            RecordValue::Bytes(raw) | RecordValue::Unfit(raw) => shown(Some(raw)),
            RecordValue::OfSize(size) => format!("{size}B"),
        };
        let headers: String =
            content.headers.iter().map(|(name, value)| format!(" {name}={}", shown(*value))).collect();
        format!(
            "{} {} {} {value}{headers}",
            replay.due(number) / MILLISECOND,
            replay.partition(number),
            shown(key)
        )
    };
    (0..replay.messages()).map(message).collect()
}

fn kcat(records: impl IntoIterator<Item = (i64, u32, i64, String)>) -> String {
    let line = |(ms, partition, offset, key)| {
        json!({ "topic": "t", "partition": partition, "offset": offset, "ts": ms, "key": key, "payload": "{}" })
            .to_string()
            + "\n"
    };
    records.into_iter().map(line).collect()
}

const KCAT: &str = r#"{"topic":"t","partition":1,"offset":0,"tstype":"create","ts":1500,"broker":1,"key":null,"payload":"{\"n\":2}"}
{"topic":"t","partition":0,"offset":7,"tstype":"create","ts":1000,"broker":1,"headers":["a","1,2","b",null],"key":"ann","payload":"{\"n\":1}"}
{"topic":"t","partition":0,"offset":8,"tstype":"create","ts":3000,"broker":1,"key":"ann","payload":null}
"#;
const RPK: &str = r#"{
  "topic": "t",
  "key": "ann",
  "value": "{\"n\":1}",
  "headers": [{ "key": "a", "value": "1,2" }, { "key": "b", "value": null }],
  "timestamp": 1000,
  "partition": 0,
  "offset": 7
}
{"topic":"t","key":"ann","timestamp":3000,"partition":0,"offset":8}
{"topic":"t","value":"{\"n\":2}","timestamp":1500,"partition":1,"offset":0}
"#;
const CONSOLE: &str = "CreateTime:3000\tPartition:0\tOffset:8\tNO_HEADERS\tann\tnull
CreateTime:1000\tPartition:0\tOffset:7\ta:1,2,b:null\tann\t{\"n\":1}
LogAppendTime:1500\tPartition:1\tOffset:0\tNO_HEADERS\tnull\t{\"n\":2}
";
const EXPECTED: [&str; 3] =
    [r#"0 0 'ann' '{\"n\":1}' a='1,2' b=-"#, r#"500 1 - '{\"n\":2}'"#, "2000 0 'ann' -"];

#[test]
fn every_tools_dump_gives_the_same_messages_however_it_was_saved() {
    for (dump, tool) in
        [(KCAT, RecordingTool::Kcat), (RPK, RecordingTool::Rpk), (CONSOLE, RecordingTool::ConsoleConsumer)]
    {
        let utf16 = format!("\u{feff}{dump}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let windows = format!("\u{feff}\r\n{}", dump.replace('\n', "\r\n")).into_bytes();
        for file in [dump.as_bytes().to_vec(), dump.trim_end().as_bytes().to_vec(), windows, utf16] {
            let replay = replay(&file);
            assert_eq!(messages(&replay), EXPECTED, "{}", file.escape_ascii());
            assert_eq!((replay.info().source.tool, remarks(&replay)), (tool, Vec::new()));
        }
    }
    let array = format!("[\n{}\n]", KCAT.lines().collect::<Vec<_>>().join(",\n\n"));
    assert_eq!(messages(&replay(array)), EXPECTED);
}

#[test]
fn what_the_tools_say_beside_the_records_is_passed_over() {
    let end = "% Reached end of topic t [0] at offset 9\n";
    assert_eq!(
        messages(&replay(format!("{end}{}{end}", KCAT.replace("}\n{", &format!("}}\n{end}{{"))))),
        EXPECTED
    );
    let last_words = "[2026-01-01 00:00:09,000] ERROR Error processing message, terminating consumer process:  \
        (org.apache.kafka.tools.consumer.ConsoleConsumer)\norg.apache.kafka.common.errors.TimeoutException\n\
        Processed a total of 3 messages\n";
    let console = replay(format!("[2026-01-01 00:00:00,000] WARN slow\n{CONSOLE}{last_words}"));
    assert_eq!(messages(&console), EXPECTED);
    assert_eq!(remarks(&console), [(RecordingRemark::SkippedLines, 1)]);
}

#[test]
fn kcat_keeps_bytes_that_are_not_text_and_empty_is_not_null() {
    let dump = b"{\"ts\":1,\"headers\":{\"h\":[\"\x80\",\"\"],\"i\":\"x\"},\"key\":\"\",\"payload\":\"\\u0000\xff\\n\"}\n\
                 {\"ts\":2,\"key\":\"\xfe\",\"payload\":\"\"}";
    let replay = replay(dump);
    assert_eq!(messages(&replay), [r"0 0 '' '\x00\xff\n' h='\x80' h='' i='x'", r"1 0 '\xfe' ''"]);
    assert_eq!(remarks(&replay), [(RecordingRemark::NotJson, 1)]);
}

#[test]
fn what_a_tool_cannot_carry_is_remarked_on() {
    let rpk = replay(r#"{"topic":"t","value":"\u0000\ufffd","timestamp":1,"partition":0,"offset":0}"#);
    assert_eq!(remarks(&rpk), [(RecordingRemark::ReplacedBytes, 1), (RecordingRemark::NotJson, 1)]);
    let avro = replay(r#"{"ts":1,"key":"k","payload":{"n": 1},"value_schema_id":3}"#);
    assert_eq!(
        (messages(&avro), remarks(&avro)),
        (vec![r#"0 0 'k' '{\"n\":1}'"#.to_owned()], vec![(RecordingRemark::Decoded, 1)])
    );

    let console = replay(b"CreateTime:1\tNO_HEADERS\tk\t\xff\n\n\nCreateTime:2\tNO_HEADERS\t\0\t\0\t1\n");
    assert_eq!(messages(&console)[0], r"0 0 'k' '\xff\n\n'");
    assert_eq!(
        remarks(&console),
        [
            (RecordingRemark::UnclearColumns, 1),
            (RecordingRemark::NotJson, 2),
            (RecordingRemark::SeveralLines, 1)
        ]
    );
}

#[test]
fn the_console_consumers_columns_are_told_from_all_records() {
    let first = |dump: &str| messages(&replay(dump)).remove(0);
    assert_eq!(first("CreateTime:1\t1\t2\nCreateTime:2\t3\n"), r"0 0 - '1\t2'");
    assert_eq!(first("CreateTime:1\tuser:1\t2\n"), "0 0 'user:1' '2'");
    assert_eq!(first("CreateTime:1\ta:b\t2\nCreateTime:2\tNO_HEADERS\t3\n"), "0 0 - '2' a='b'");
    assert_eq!(first("CreateTime:1\ta:b\tk\t2\n"), "0 0 'k' '2' a='b'");
    assert_eq!(
        remarks(&replay("CreateTime:1\t1\n")),
        [(RecordingRemark::NoKeyColumn, 0), (RecordingRemark::NoHeaderColumn, 0)]
    );
}

#[test]
fn a_partition_keeps_its_order_and_its_counts_when_clocks_run_backwards() {
    let records = [(5000, 2, "c"), (1000, 1, "b"), (2000, 0, "a"), (-1, 3, "d"), (1000, 1, "b")];
    let replay = replay(kcat(records.map(|(ms, offset, key)| (ms, 0, offset, key.to_owned()))));
    assert_eq!(messages(&replay), ["0 0 'a' '{}'", "1000 0 'b' '{}'", "4000 0 'c' '{}'", "4000 0 'd' '{}'"]);
    assert_eq!(remarks(&replay), [(RecordingRemark::NoTimestamp, 1), (RecordingRemark::Repeated, 1)]);
}

#[test]
fn records_span_the_chunks_in_which_a_file_is_read() {
    let size = |index: i64| if index == 7 { 3 << 20 } else { index as usize };
    let dump = kcat((0..2000).rev().map(|index| (index, 0, index, "k".repeat(size(index)))));
    let replay = replay(&dump);
    assert_eq!(replay.messages(), 2000);
    assert!((0..2000).all(|index| replay.content(index as u64).key.unwrap().0.len() == size(index)));
    assert!(error(dump + "{oops}").contains("line 2001 is not a record"));
}

#[test]
fn a_file_that_cannot_be_replayed_is_told_why() {
    assert!(error("CreateTime:1780000000\t1\n").contains("seem to be seconds"));
    let one = kcat([(1, 0, 0, String::new())]);
    for (file, cause) in [
        (" \n".to_owned(), "holds no record"),
        (r#"{"orderId":1,"timestamp":5}"#.to_owned(), "use `payloads` and a `rate`"),
        ("plain text\n".to_owned(), "is not a capture"),
        ("Partition:0\tk\tv\n".to_owned(), "print.timestamp=true"),
        ("CreateTime:1|k|v\n".to_owned(), "key.separator"),
        (one.clone() + &one.replace("\"t\"", "\"u\""), "line 2: it is of the topic `u`"),
        (one.clone() + r#"{"ts":1,"payload":""}"#, "line 2: only some records have a partition"),
        (one.clone() + r#"{"ts":1}"#, "line 2 is not a record: missing field `payload`"),
        (one.replace("\"ts\":1", "\"ts\":1780000000000000"), "is not in milliseconds"),
        (one.replace("\"ts\":1", "\"ts\":-1"), "has a timestamp"),
        (one.clone() + &kcat([(1_780_000_000_000, 0, 1, String::new())]), "span over 49 days"),
        (kcat([(1, 0, 0, "k".repeat(9 << 20))]), "over the limit of 8MiB"),
        (r#"{"lagbench_capture":9}"#.to_owned(), "upgrade lagbench"),
    ] {
        assert!(error(&file).contains(cause), "{cause} in {}", error(&file));
    }
    assert!(error(b"\x1f\x8b\x08").contains("unpack it"));
    assert_eq!(remarks(&replay(one.clone() + &one[..20])), [(RecordingRemark::CutShort, 0)]);
}

#[test]
fn captures_of_format_1_are_replayed() {
    let plain = replay(include_str!("../../../tests/fixtures/capture-1/traffic.jsonl"));
    assert_eq!(
        messages(&plain),
        ["0 0 'key-0' 120B", "100 2 'key-1' 300B", "250 0 'key-0' -", "1500 0 - 64B"]
    );
    let whole = replay(include_str!("../../../tests/fixtures/capture-1/payloads.jsonl"));
    assert_eq!(
        messages(&whole)[1..],
        [r"200 1 '\xff\x01' '\x00\xff\xfe\n' trace='\x80' trace=-", "400 0 'ann' -", "600 1 - ''"]
    );
    let sampled = replay(include_str!("../../../tests/fixtures/capture-1/sampled.jsonl"));
    let times: Vec<_> = (0..sampled.messages()).map(|message| sampled.due(message) / MILLISECOND).collect();
    assert_eq!(times, [0, 200, 400, 600, 700, 800, 1300, 2000, 2125, 2250, 2375]);
}

#[test]
fn a_window_is_taken_from_a_sampled_capture_that_is_too_large_to_replay_whole() {
    let header = json!({
        "lagbench_capture": 1, "topic": "t", "partitions": 1, "payloads": false,
        "from_ms": 0, "to_ms": 3_600_000, "slice_ms": 1000
    });
    let slice = |slice: i64| {
        let sample = json!({ "slice": slice, "messages": if slice == 900 { 30_000 } else { 20_000 }, "taken": 1, "index": 0 });
        json!({ "ms": slice * 1000, "partition": 0, "offset": slice, "key": 0, "key_size": 1, "size": 9, "sample": sample })
    };
    let file: String =
        [header].into_iter().chain((0..3600).map(slice)).map(|line| format!("{line}\n")).collect();
    assert!(error(&file).contains("stands for 72,010,000 messages"));
    let busiest = part(&file, ReplayWindow::Busiest(Span::secs(1))).info();
    assert_eq!(
        (busiest.window_from_s, busiest.shape.messages, busiest.source.seconds),
        (900.0, 30_000, 3600.0)
    );
    let later =
        part(&file, ReplayWindow::Part { from: Span::millis(899_500), duration: Some(Span::secs(1)) });
    assert_eq!(later.messages(), 10_000 + 15_000);
}

/// Three seconds of 10, 100 and 1 messages. Half of them have the key `hot`, in partition 0.
fn bursty() -> String {
    let times = (0..10).map(|index| index * 100).chain((0..100).map(|index| 1000 + index * 10)).chain([2999]);
    kcat((0..).zip(times).map(|(index, ms)| match index % 2 {
        0 => (ms, 1 + index as u32 % 3, index, format!("k{}", index % 3)),
        _ => (ms, 0, index, "hot".to_owned()),
    }))
}

#[test]
fn scale_multiplies_each_second_each_partition_and_the_keys_and_speed_divides_time() {
    let once = played(&bursty(), |settings| settings);
    let thrice = played(&bursty(), |settings| ReplaySettings { scale: 3.0, ..settings });
    assert_eq!(thrice.shape.rates_per_s, [30.0, 300.0, 3.0]);
    assert_eq!(thrice.shape.hottest_partitions, once.shape.hottest_partitions);
    assert_eq!((once.shape.keys, thrice.shape.keys), (4, 12));
    assert_eq!(messages(&thrice)[3..6], ["100 0 'hot' '{}'", "133 0 'hot#2' '{}'", "166 0 'hot#3' '{}'"]);

    let fast = played(&bursty(), |settings| ReplaySettings { speed: 2.0, scale: 1.7, ..settings });
    assert_eq!((fast.length(), fast.messages()), (1500 * MILLISECOND, 189));
    assert!((0..189).map(|message| fast.due(message)).is_sorted() && fast.due(188) < fast.length());
    assert_eq!(once.at_rate(100.0).unwrap().messages(), 300);
}

#[test]
fn keys_are_numbered_from_the_hottest_and_each_number_has_its_own_bytes() {
    let replay = played(&bursty(), |settings| ReplaySettings { scale: 2.5, partitions: 7, ..settings });
    let bytes_of = |key| {
        let mut bytes = Vec::new();
        replay.write_key(key, &mut bytes);
        bytes
    };
    assert_eq!(bytes_of(0), b"hot");
    for message in 0..replay.messages() {
        let mut sent = Vec::new();
        replay.write_key_of(message, &mut sent);
        assert_eq!(sent, bytes_of(replay.key(message).unwrap()));
        assert_eq!(replay.partition(message), crate::load::partitioner::partition_of(&sent, 7));
    }
}

#[test]
fn an_id_field_must_be_in_some_value() {
    let with = |file: &str, field| recording(file.as_bytes(), ALL, Some(field));
    let mixed = with(&KCAT.replace(r#"{\"n\":2}"#, "{}"), "n").unwrap();
    assert!(mixed.metadata.id_format.is_some());
    assert_eq!(mixed.metadata.source.remarks[&RecordingRemark::WithoutOwnId], 1);
    let why = |file, field| format!("{:#}", with(file, field).err().unwrap());
    assert!(why(KCAT, "m").contains("has no field `m`"));
    assert!(why(include_str!("../../../tests/fixtures/capture-1/traffic.jsonl"), "n").contains("--payloads"));
}

#[test]
fn the_exports_of_confluent_cloud_and_kafka_ui_are_replayed() {
    let cloud = replay(include_str!("../../../tests/fixtures/files/cloud-download.json"));
    let ui = replay(include_str!("../../../tests/fixtures/files/kafka-ui.json"));
    let expected = |count: u64, space: &str| -> Vec<String> {
        let value = |id| format!(r#"{{\"id\":{space}{id},{space}\"item\":{space}\"lamp\"}}"#);
        (0..count).map(|id| format!("{} {} 'user-{}' '{}'", 50 * id, id % 3, id % 2, value(id))).collect()
    };
    assert_eq!(messages(&cloud), expected(6, ""));
    assert_eq!(messages(&ui), expected(4, " "));
    let sources =
        [cloud, ui].map(|replay| replay.info().source).map(|source| (source.tool, source.partitions));
    assert_eq!(sources, [(RecordingTool::ConfluentCloud, Some(3)), (RecordingTool::KafkaUi, Some(3))]);
}

#[test]
fn an_export_keeps_headers_and_tombstones_and_says_what_it_lost() {
    let cloud = replay(
        r#"[{"timestamp":5,"timestampType":"CREATE_TIME","partition":0,"offset":0,"key":{"k": 1.50},"value":null,
             "headers":[{"key":"a","value":"1"},{"key":"a","stringValue":"2"}],"exceededFields":null},
            {"timestamp":6,"timestampType":"CREATE_TIME","partition":0,"offset":1,"key":null,"value":"7",
             "headers":[],"exceededFields":["value"]}]"#,
    );
    assert_eq!(messages(&cloud), [r#"0 0 '{\"k\":1.50}' - a='1' a='2'"#, "1 0 - '7'"]);
    assert_eq!(remarks(&cloud), [(RecordingRemark::Truncated, 1), (RecordingRemark::Decoded, 1)]);

    let record = |offset, more| format!(r#"{{"Offset":{offset},"Partition":0,{more}}}"#);
    let ui = [
        record(0, r#""Content":"1","Headers":{"a":"b"},"Timestamp":"2026-05-28T22:26:40+02:00""#),
        record(1, r#""Key":"k","Timestamp":"2026-05-28T20:26:41Z""#),
    ];
    assert_eq!(messages(&replay(ui.join("\n"))), ["0 0 - '1' a='b'", "1000 0 'k' -"]);
    assert!(error(record(0, r#""Timestamp":"5/6/2026, 20:26""#)).contains("line 1: its timestamp `5/6/2026"));
}
