//! Searches a service's own topics for the messages that it is retrying or has dead-lettered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::ServiceClients;
use super::names::TrialNames;
use super::record_ids::IdFinder;
use crate::analysis::{ServiceTopic, ServiceTopicKind};
use crate::base::clock::{self, TrialTime, UnixTime};
use crate::base::text;
use crate::consumer::{Role, Setup};
use crate::journal::event::MessageId;
use crate::kafka::{EndOffsets, GroupCommits, IsolationLevel, TopicTailer};
use crate::load::Traffic;

/// How the names of dead-letter topics end, in lower case and without punctuation, if the scenario lists none.
const DEAD_LETTER_ENDINGS: [&str; 4] = ["dlt", "dlq", "deadletter", "deadletters"];

/// Reads the trial's topics other than its input and output. Each search reads only the records that are new.
pub struct OwnTopicSearch {
    clients: Arc<ServiceClients>,
    names: TrialNames,
    setup: Setup,
    finder: IdFinder,
    began: TrialTime,
    /// By group, the topics that its members were seen to be assigned.
    assigned: BTreeMap<String, BTreeSet<String>>,
    read: BTreeMap<String, ReadRecords>,
}

/// What a service's own topics held at one time.
#[derive(Default)]
pub struct OwnTopicContents {
    /// The messages in a retry topic that its group has not committed.
    pub waiting: BTreeSet<MessageId>,
    /// The messages in a dead-letter topic, each with the time at which it first got there.
    pub dead: BTreeMap<MessageId, TrialTime>,
    /// The topics in which a transaction was open, each with the offsets from which records could not be read.
    unstable: Vec<(String, Vec<i64>)>,
    pub topics: Vec<ServiceTopic>,
}

impl OwnTopicContents {
    pub fn is_drained(&self) -> bool {
        self.waiting.is_empty() && self.unstable.is_empty()
    }

    pub fn has_unread_records(&self) -> bool {
        self.topics.iter().any(|topic| topic.kind == ServiceTopicKind::Unread && topic.records > 0)
    }
}

#[derive(Default)]
struct ReadRecords {
    /// By partition, where the next read starts.
    next: Vec<i64>,
    records: Vec<FoundRecord>,
}

struct FoundRecord {
    partition: usize,
    offset: i64,
    written: TrialTime,
    ids: Vec<MessageId>,
}

impl OwnTopicSearch {
    pub fn new(clients: Arc<ServiceClients>, names: TrialNames, setup: &Setup, traffic: &Traffic) -> Self {
        OwnTopicSearch {
            clients,
            names,
            setup: setup.clone(),
            finder: IdFinder::new(traffic),
            began: clock::now(),
            assigned: BTreeMap::new(),
            read: BTreeMap::new(),
        }
    }

    /// Notes which topics the running service reads, since a group that has committed nothing shows that in no other way.
    pub fn note_assignments(&mut self) -> Result<()> {
        if self.list()?.is_empty() {
            return Ok(());
        }
        let input = self.setup.topic(Role::Instance);
        for group in self.names.groups(&self.clients.admin)? {
            let members = self.clients.admin.group_members(&group, &input)?;
            self.assigned
                .entry(group)
                .or_default()
                .extend(members.into_iter().flat_map(|member| member.other_topics));
        }
        Ok(())
    }

    /// All message ids are below `id_limit`.
    pub fn search(&mut self, id_limit: u64) -> Result<OwnTopicContents> {
        let mut contents = OwnTopicContents::default();
        if self.list()?.is_empty() {
            return Ok(contents);
        }
        // A message reaches its next topic before it is committed in the last. So if all commits are read before any
        // topic is listed or read, a message that moves meanwhile is not missed.
        let mut commits = BTreeMap::new();
        for group in self.names.groups(&self.clients.admin)? {
            commits.insert(group.clone(), self.clients.admin.all_group_commits(&group)?);
        }
        for ends in self.clients.end_offsets.read(&self.list()?)? {
            self.search_topic(ends, &commits, id_limit, &mut contents)?;
        }
        Ok(contents)
    }

    /// For a service that has exited. A message in or behind a transaction that it left open counts as waiting.
    pub fn final_search(&mut self, id_limit: u64) -> Result<OwnTopicContents> {
        let mut contents = self.search(id_limit)?;
        for (topic, stable) in &contents.unstable {
            TopicTailer::new(&self.clients.kafka, topic, stable, IsolationLevel::Uncommitted)?
                .read_records(|record| contents.waiting.extend(self.finder.find(record, id_limit)))?;
        }
        Ok(contents)
    }

    fn list(&self) -> Result<Vec<(String, usize)>> {
        let given = [self.setup.topic(Role::Instance), self.setup.output_topic()];
        let all = self.names.topics(&self.clients.admin)?;
        Ok(all.into_iter().filter(|(name, partitions)| !given.contains(name) && *partitions > 0).collect())
    }

    fn search_topic(
        &mut self,
        ends: EndOffsets,
        commits: &BTreeMap<String, GroupCommits>,
        id_limit: u64,
        contents: &mut OwnTopicContents,
    ) -> Result<()> {
        let (topic, partitions) = (ends.topic.as_str(), ends.last_stable.len());
        let committed = self.lowest_commits(topic, partitions, commits);
        let declared = self.setup.design.kind().declared_topics(&self.setup).dead_letters;
        let is_listed = declared.map(|names| names.contains(&ends.topic));
        let own_part = topic.strip_prefix(&self.setup.topic(Role::Instance)).unwrap_or(topic);
        let kind = topic_kind(own_part, is_listed, committed.is_some());
        let name = topic.replacen(&self.names.trial, "{LAGBENCH_TOPIC}", 1);
        if kind == ServiceTopicKind::Unread {
            let records = ends.high_watermarks.iter().sum::<i64>() as u64;
            contents.topics.push(ServiceTopic { name, kind, records, without_id: 0 });
            return Ok(());
        }
        // A dead letter stays one, whoever has read it.
        let from = committed.filter(|_| kind == ServiceTopicKind::Retry).unwrap_or(vec![0; partitions]);
        self.read_new_records(&from, &ends, id_limit)?;
        let mut facts = ServiceTopic { name, kind, records: 0, without_id: 0 };
        for record in self.read[topic].records.iter().filter(|record| record.offset >= from[record.partition])
        {
            facts.records += 1;
            facts.without_id += u64::from(record.ids.is_empty());
            for id in &record.ids {
                if kind == ServiceTopicKind::Retry {
                    contents.waiting.insert(*id);
                } else {
                    let first = contents.dead.entry(*id).or_insert(record.written);
                    *first = record.written.min(*first);
                }
            }
        }
        contents.topics.push(facts);
        if ends.last_stable.iter().zip(&ends.high_watermarks).any(|(stable, end)| stable < end) {
            contents.unstable.push((ends.topic, ends.last_stable));
        }
        Ok(())
    }

    /// By partition, the offset that every group which reads the topic has reached. `None` if no group reads it.
    fn lowest_commits(
        &self,
        topic: &str,
        partitions: usize,
        commits: &BTreeMap<String, GroupCommits>,
    ) -> Option<Vec<i64>> {
        let is_assigned =
            |group: &String| self.assigned.get(group).is_some_and(|topics| topics.contains(topic));
        let readers =
            commits.iter().filter(|(group, commits)| commits.contains_key(topic) || is_assigned(group));
        let lowest = |partition: usize| {
            let of_group = |commits: &GroupCommits| commits.get(topic)?.get(&partition).copied();
            readers.clone().map(|(_, commits)| of_group(commits).unwrap_or(0)).min()
        };
        (0..partitions).map(lowest).collect()
    }

    fn read_new_records(&mut self, from: &[i64], ends: &EndOffsets, id_limit: u64) -> Result<()> {
        let topic = &ends.topic;
        let read = self.read.entry(topic.clone()).or_default();
        read.next.resize(from.len(), 0);
        let start = highest(&read.next, from);
        if start.iter().zip(&ends.last_stable).all(|(start, end)| start >= end) {
            return Ok(());
        }
        let mut tailer = TopicTailer::new(&self.clients.kafka, topic, &start, IsolationLevel::Committed)?;
        let mut found = Vec::new();
        tailer.read_records(|record| {
            found.push(FoundRecord {
                partition: record.partition() as usize,
                offset: record.offset(),
                written: write_time(record, &self.setup, self.began),
                ids: self.finder.find(record, id_limit),
            });
        })?;
        read.records.append(&mut found);
        // The markers that end transactions have offsets, but are never handed out.
        read.next = highest(&tailer.next, &ends.last_stable);
        Ok(())
    }
}

fn highest(offsets: &[i64], others: &[i64]) -> Vec<i64> {
    offsets.iter().zip(others).map(|(offset, other)| *offset.max(other)).collect()
}

/// The record's timestamp if it lies within the trial, and otherwise now.
fn write_time(record: &BorrowedMessage<'_>, setup: &Setup, began: TrialTime) -> TrialTime {
    let now = clock::now();
    let trial = setup.epoch.to_unix(began).millis()..=setup.epoch.to_unix(now).millis();
    let millis = record.timestamp().to_millis().filter(|millis| trial.contains(millis));
    millis.map_or(now, |millis| setup.epoch.to_trial(UnixTime::from_millis(millis)))
}

/// `is_listed` tells whether `dead_letters` has the topic, if that key is set. A retry topic's reader may be in no group
/// of the trial's, so the name counts too.
fn topic_kind(name: &str, is_listed: Option<bool>, is_read: bool) -> ServiceTopicKind {
    let letters = text::words(name).concat();
    let holds_dead_letters =
        is_listed.unwrap_or(DEAD_LETTER_ENDINGS.iter().any(|ending| letters.ends_with(ending)));
    if holds_dead_letters {
        ServiceTopicKind::DeadLetter
    } else if is_read || letters.contains("retry") || letters.contains("retries") {
        ServiceTopicKind::Retry
    } else {
        ServiceTopicKind::Unread
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ServiceTopicKind::{DeadLetter, Retry, Unread};

    #[test]
    fn a_topics_kind_follows_from_its_name_and_its_readers_unless_the_scenario_lists_it() {
        for name in ["o-dlt", "o.DLT", "o_dlq", "oDlq", "o-Dead-Letter", "o.dead_letters", "o-retry-dlt"] {
            assert_eq!(topic_kind(name, None, true), DeadLetter, "{name}");
        }
        assert_eq!(["o-retry-1000", "o.RETRY"].map(|name| topic_kind(name, None, false)), [Retry; 2]);
        assert_eq!([true, false].map(|is_read| topic_kind("o-delayed", None, is_read)), [Retry, Unread]);
        assert_eq!(topic_kind("o-failed", Some(true), false), DeadLetter);
        assert_eq!(topic_kind("o-dlt", Some(false), false), Unread);
    }
}
