//! The cluster, which connects the topics with the two coordinators.

use std::time::Duration;

use crashpoint_core::model::{ModelDescription, ServiceEvent, Step};
use crashpoint_core::{IncarnationId, Name, Time};
use crashpoint_reports::StatusReport;
use crashpoint_reports::text::{format_count, format_duration};

use super::batch::{Acks, Batch, ProducerEpoch, Record};
use super::error::{ErrorCode, Result};
use super::membership::{MemberKey, Membership};
use super::offsets::{self, CommittedOffset, OffsetStore};
use super::partition::Appended;
use super::topic::{PartitionId, Topic};
use super::transactions::{Completion, Transactions};

/// The default of Kafka's `offsets.retention.minutes`.
const OFFSET_RETENTION: Duration = Duration::from_secs(7 * 86_400);

/// A consumer group.
pub struct Group {
    /// Kafka's `group.id`.
    pub name: Name,
    /// Its members.
    pub membership: Membership,
    offsets: OffsetStore,
    /// When its offsets expire. It is set by the last member's leaving, and by a commit from no member.
    expires_at: Option<Time>,
}

impl Group {
    /// Returns the committed offset of `partition`.
    pub fn find_offset(&self, partition: PartitionId) -> Option<&CommittedOffset> {
        self.offsets.find_offset(partition)
    }

    /// Iterates over all committed offsets.
    pub fn list_offsets(&self) -> impl Iterator<Item = (PartitionId, &CommittedOffset)> {
        self.offsets.list_offsets()
    }
}

/// A timer of the cluster.
#[derive(Clone, Copy)]
pub enum Deadline {
    /// A timeout of `duration` that nothing renews.
    OneOff {
        /// When it expires.
        at: Time,
        /// For how long it was set.
        duration: Duration,
    },
    /// The session of a member, which each heartbeat renews.
    Session {
        /// When it expires.
        at: Time,
        /// The member's rebalance timeout, which is its `max.poll.interval.ms`.
        rebalance_timeout: Duration,
    },
}

/// The model of a Kafka cluster.
pub struct Cluster {
    topics: Vec<Topic>,
    groups: Vec<Group>,
    transactions: Transactions,
    /// The weakest `acks` that a producer has used. The report's assumptions state it.
    weakest_acks: Acks,
}

impl Cluster {
    /// Returns a cluster with `topics` and no groups.
    pub fn new(topics: Vec<Topic>) -> Self {
        Self {
            topics,
            groups: Vec::new(),
            transactions: Transactions::default(),
            weakest_acks: Acks::All,
        }
    }

    /// Returns the topics, in the order of their creation.
    pub fn get_topics(&self) -> &[Topic] {
        &self.topics
    }

    /// Returns the index of the topic `name`.
    pub fn find_topic(&self, name: Name) -> Option<usize> {
        self.topics.iter().position(|topic| topic.name == name)
    }

    /// Returns the partition `index` of `topic`.
    pub fn find_partition(&self, topic: Name, index: usize) -> Result<PartitionId> {
        let topic = self
            .find_topic(topic)
            .filter(|topic| index < self.topics[*topic].get_partition_count());
        topic.map(|topic| PartitionId { topic, index }).ok_or(ErrorCode::UnknownTopicOrPartition)
    }

    /// Adds `topic`, whose name must be new.
    pub fn create_topic(&mut self, step: &mut Step, topic: Topic) {
        topic.declare_store(step);
        self.topics.push(topic);
    }

    /// If `batch` is a retry, returns the outcome of its first attempt. Fails if it must not be appended.
    pub fn check_batch(&self, partition: PartitionId, batch: &Batch) -> Result<Option<Appended>> {
        let Some(origin) = batch.origin else { return Ok(None) };
        let is_registered = !origin.is_transactional
            || self
                .transactions
                .find_partitions(origin.producer)?
                .is_some_and(|added| added.contains(&partition));
        match self.topics[partition.topic].find_duplicate(
            partition.index,
            origin,
            batch.records.len(),
        )? {
            None if !is_registered => Err(ErrorCode::InvalidTxnState),
            duplicate => Ok(duplicate),
        }
    }

    /// Appends `batch` to `partition`.
    pub fn produce(
        &mut self,
        step: &mut Step,
        partition: PartitionId,
        batch: Batch,
        acks: Acks,
    ) -> Result<Appended> {
        if let Some(duplicate) = self.check_batch(partition, &batch)? {
            return Ok(duplicate);
        }
        // Clients require `acks=all` for idempotence, so a fail-over never loses a sequence number.
        let acks = if batch.origin.is_some() { Acks::All } else { acks };
        let offset = self.topics[partition.topic].append(step, partition.index, batch);
        if acks == Acks::All {
            self.replicate(partition.topic);
        }
        (step.has_effect, step.has_durable_change) = (true, true);
        self.weakest_acks = self.weakest_acks.min(acks);
        Ok(Appended { offset, is_duplicate: false })
    }

    /// Makes every batch of the topic at `topic` durable.
    fn replicate(&mut self, topic: usize) {
        for index in self.topics[topic].replicate() {
            for group in &mut self.groups {
                group.offsets.acknowledge_records(&self.topics, PartitionId { topic, index });
            }
        }
    }

    /// Returns a new id for an idempotent producer.
    pub fn allocate_producer(&mut self) -> ProducerEpoch {
        self.transactions.allocate_producer()
    }

    /// Acquires `transactional_id`, which fences its previous epoch and aborts its open transaction.
    /// `current` is the epoch of a producer that already owns the id.
    pub fn init_producer(
        &mut self,
        step: &mut Step,
        transactional_id: Name,
        timeout: Duration,
        current: Option<ProducerEpoch>,
    ) -> Result<ProducerEpoch> {
        let (producer, aborted) =
            self.transactions.init_producer(transactional_id, timeout, current)?;
        aborted.into_iter().for_each(|completion| self.complete_transaction(step, completion));
        (step.has_effect, step.has_durable_change) = (true, true);
        Ok(producer)
    }

    /// Adds `partitions` to the transaction of `producer`, which is opened if necessary.
    pub fn add_to_transaction(
        &mut self,
        now: Time,
        producer: ProducerEpoch,
        partitions: &[PartitionId],
    ) -> Result {
        self.transactions.add_partitions(now, producer, partitions)
    }

    /// Commits or aborts the transaction of `producer`.
    pub fn end_transaction(
        &mut self,
        step: &mut Step,
        producer: ProducerEpoch,
        is_commit: bool,
    ) -> Result {
        let completion = self.transactions.end_transaction(producer, is_commit)?;
        completion.into_iter().for_each(|completion| self.complete_transaction(step, completion));
        Ok(())
    }

    fn complete_transaction(
        &mut self,
        step: &mut Step,
        Completion { producer, partitions, is_commit }: Completion,
    ) {
        for partition in partitions {
            self.replicate(partition.topic);
            self.topics[partition.topic].write_marker(step, partition.index, producer, is_commit);
            self.replicate(partition.topic);
        }
        for group in &mut self.groups {
            group.offsets.resolve_pending(step, &self.topics, producer.id, is_commit);
        }
        (step.has_effect, step.has_durable_change) = (true, true);
    }

    /// Returns the index of the group `name`, which is created if necessary. Its offsets are deleted
    /// if they have expired. No timer does that, or every run would end with no offsets.
    pub fn open_group(&mut self, step: &mut Step, name: Name) -> usize {
        let index = self.groups.iter().position(|group| group.name == name).unwrap_or_else(|| {
            let (membership, offsets) = (Membership::default(), OffsetStore::new(name));
            self.groups.push(Group { name, membership, offsets, expires_at: None });
            self.groups.len() - 1
        });
        let group = &mut self.groups[index];
        let is_empty = group.membership.is_empty();
        if group.expires_at.take_if(|time| *time <= step.now).is_some() && is_empty {
            for partition in group.offsets.list_offsets().map(|entry| entry.0).collect::<Vec<_>>() {
                group.offsets.set_offset(step, &self.topics, partition, None);
            }
            step.record_note(|| {
                format!(
                    "has deleted the offsets of group {name}, which was empty for {}",
                    format_duration(OFFSET_RETENTION)
                )
            });
        }
        index
    }

    /// Returns the group at `index`.
    pub fn get_group(&self, index: usize) -> &Group {
        &self.groups[index]
    }

    /// Returns the members of the group at `index`. [`complete_joins`](Self::complete_joins) must follow
    /// any change.
    pub fn get_membership_mut(&mut self, index: usize) -> &mut Membership {
        &mut self.groups[index].membership
    }

    /// Returns the group `name`, if any request has named it.
    pub fn find_group(&self, name: Name) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
    }

    /// Starts the next generation of each group whose members have all joined. Returns whether any did.
    pub fn complete_joins(&mut self, step: &mut Step) -> bool {
        let mut has_progress = false;
        for group in &mut self.groups {
            if group.membership.complete_join(step, group.name) {
                group.expires_at = group.membership.is_empty().then(|| step.now + OFFSET_RETENTION);
                has_progress = true;
            }
        }
        has_progress
    }

    /// Cancels the expiry of each group that has become empty at `now`.
    pub fn keep_offsets(&mut self, now: Time) {
        for group in &mut self.groups {
            group.expires_at.take_if(|time| *time == now + OFFSET_RETENTION);
        }
    }

    /// Returns the committed offset of `partition` in the group at `group`. With `require_stable`, it
    /// fails while an open transaction has another.
    pub fn fetch_offset(
        &mut self,
        group: usize,
        partition: PartitionId,
        require_stable: bool,
    ) -> Result<Option<&CommittedOffset>> {
        let offsets = &mut self.groups[group].offsets;
        offsets.register_topic(&self.topics, partition.topic);
        if require_stable && offsets.has_pending(partition) {
            return Err(ErrorCode::UnstableOffsetCommit);
        }
        Ok(offsets.find_offset(partition))
    }

    /// Commits `offset` for `partition` in the group at `group`. `member` is the consumer's key and
    /// generation, unless it assigns partitions to itself. It need not own the partition.
    pub fn commit_offset(
        &mut self,
        step: &mut Step,
        group: usize,
        member: Option<(MemberKey, u32)>,
        partition: PartitionId,
        offset: CommittedOffset,
    ) -> Result {
        let group = &mut self.groups[group];
        group.membership.accept_commit(step.now, member)?;
        group.expires_at = member.is_none().then(|| step.now + OFFSET_RETENTION);
        group.offsets.set_offset(step, &self.topics, partition, Some(offset));
        Ok(())
    }

    /// Like [`commit_offset`](Self::commit_offset), but it takes effect with the open transaction of
    /// `producer`. Without a `member`, no generation is checked.
    pub fn stage_offset(
        &mut self,
        step: &mut Step,
        producer: ProducerEpoch,
        group: usize,
        member: Option<(MemberKey, u32)>,
        (partition, offset): (PartitionId, CommittedOffset),
    ) -> Result {
        self.transactions.find_partitions(producer)?.ok_or(ErrorCode::InvalidTxnState)?;
        let group = &mut self.groups[group];
        member
            .map(|(key, generation)| group.membership.check_generation(key, generation))
            .transpose()?;
        group.offsets.add_pending(producer.id, partition, offset);
        (step.has_effect, step.has_durable_change) = (true, true);
        Ok(())
    }

    /// Iterates over the records of the topic at `topic` that the commits of `group` have ever covered,
    /// except the first `skip`.
    pub fn list_acknowledged_records(
        &self,
        group: Name,
        topic: usize,
        skip: usize,
    ) -> impl Iterator<Item = &Record> {
        let ids =
            self.find_group(group).map_or(&[][..], |group| group.offsets.list_acknowledged(topic));
        ids[skip..].iter().map(move |id| self.topics[topic].get_record(*id))
    }

    /// Iterates over the partitions of the topic at `topic` that have an offset in `group`, each as its
    /// index and that offset.
    pub fn list_committed_offsets(
        &self,
        group: Name,
        topic: usize,
    ) -> impl Iterator<Item = (usize, u64)> {
        let offsets = self.find_group(group).into_iter().flat_map(Group::list_offsets);
        offsets
            .filter(move |entry| entry.0.topic == topic)
            .map(|entry| (entry.0.index, entry.1.offset))
    }

    /// Returns the groups that `incarnation` is a member of.
    pub fn list_groups(&self, incarnation: IncarnationId) -> Vec<Name> {
        let groups =
            self.groups.iter().filter(|group| group.membership.has_incarnation(incarnation));
        groups.map(|group| group.name).collect()
    }

    /// Reacts to the events that concern the cluster itself, and not a client.
    pub fn notify(&mut self, step: &mut Step, event: ServiceEvent<'_>) {
        match event {
            ServiceEvent::TraceStarted => {
                self.topics.iter().for_each(|topic| topic.declare_store(step));
                offsets::declare_store(step);
            }
            ServiceEvent::Rebalanced { group: name, incarnation } => {
                for group in self.groups.iter_mut().filter(|group| group.name == name) {
                    group.membership.remove_incarnation(step.now, incarnation);
                }
            }
            _ => {}
        }
    }

    /// Fails over every partition. Offsets, memberships and transactions are replicated, so they survive.
    pub fn crash(&mut self, step: &mut Step) {
        let lost_count: usize = self.topics.iter_mut().map(|topic| topic.fail_over(step)).sum();
        if lost_count > 0 {
            step.record_note(|| {
                format!("loses {} that no follower had", format_count(lost_count as u64, "record"))
            });
        }
    }

    /// Calls `visit` with each pending timer.
    pub fn visit_deadlines(&self, mut visit: impl FnMut(Deadline)) {
        for at in self.topics.iter().filter_map(Topic::get_replication_deadline) {
            visit(Deadline::OneOff { at, duration: Duration::ZERO });
        }
        let rebalances =
            self.groups.iter().filter_map(|group| group.membership.get_rebalance_deadline());
        for (at, duration) in rebalances.chain(self.transactions.list_deadlines()) {
            visit(Deadline::OneOff { at, duration });
        }
        for group in &self.groups {
            for (at, request) in group.membership.list_sessions() {
                visit(Deadline::Session { at, rebalance_timeout: request.rebalance_timeout });
            }
        }
    }

    /// Returns the time of the earliest timer.
    pub fn get_deadline(&self) -> Option<Time> {
        let mut earliest = None::<Time>;
        self.visit_deadlines(|(Deadline::OneOff { at, .. } | Deadline::Session { at, .. })| {
            earliest = Some(earliest.map_or(at, |known| known.min(at)));
        });
        earliest
    }

    /// Evicts the members that have timed out, and makes at most one durable change that is due.
    pub fn tick(&mut self, step: &mut Step) {
        let now = step.now;
        let is_due =
            |topic: &Topic| topic.get_replication_deadline().is_some_and(|time| time <= now);
        if let Some(topic) = self.topics.iter().position(is_due) {
            self.replicate(topic);
            (step.has_effect, step.has_durable_change) = (true, true);
        } else if let Some((completion, id, timeout)) = self.transactions.abort_expired(now) {
            step.record_note(|| {
                format!(
                    "aborts the transaction of {id}, which has been open for {}",
                    format_duration(timeout)
                )
            });
            self.complete_transaction(step, completion);
        }
        for group in &mut self.groups {
            group.membership.evict_expired(step, group.name);
        }
    }

    /// Iterates over the timeouts that this run has used.
    pub fn list_timeouts(&self) -> impl Iterator<Item = Duration> {
        let groups = self.groups.iter().flat_map(|group| group.membership.list_timeouts());
        groups
            .chain(self.transactions.list_timeouts())
            .chain(self.topics.iter().filter_map(|topic| topic.retention))
    }

    /// Describes the lag of each group, and what the model assumes.
    pub fn describe(&self) -> ModelDescription {
        let lags = self.groups.iter().flat_map(|group| {
            let lags = group.offsets.list_lags(&self.topics);
            lags.map(|(topic, lag)| format!("the lag of {} on {} is {lag}", group.name, topic.name))
        });
        let acks = ["0", "1", "all"][self.weakest_acks as usize];
        let retention = self.topics.iter().filter_map(|topic| topic.retention).min();
        let retained = retention.map_or("every record".to_owned(), |retention| {
            format!("records for {}", format_duration(retention))
        });
        ModelDescription {
            status: StatusReport { reported: lags.collect(), actual: Vec::new() },
            assumptions: vec![
                "has enough replicas, and min.insync.replicas, for acks=all to lose nothing"
                    .to_owned(),
                format!("acks={acks}, keeps {retained}"),
            ],
        }
    }
}
