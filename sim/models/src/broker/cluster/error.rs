//! The errors of Kafka's protocol that the model returns.

/// An error, whose discriminant is its code on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i16)]
#[expect(missing_docs, reason = "Kafka's protocol guide defines each name")]
pub enum ErrorCode {
    OffsetOutOfRange = 1,
    UnknownTopicOrPartition = 3,
    IllegalGeneration = 22,
    InconsistentGroupProtocol = 23,
    UnknownMemberId = 25,
    RebalanceInProgress = 27,
    OutOfOrderSequenceNumber = 45,
    InvalidProducerEpoch = 47,
    InvalidTxnState = 48,
    InvalidProducerIdMapping = 49,
    FencedInstanceId = 82,
    UnstableOffsetCommit = 88,
}

/// The result of a request.
pub type Result<T = ()> = std::result::Result<T, ErrorCode>;
