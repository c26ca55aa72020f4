//! Examples of the syntax of each kind of fault, for error messages.

use super::kind::FaultKind;

/// Returns at least one example for `kind`, in canonical form.
pub(super) fn get_examples(kind: FaultKind) -> &'static [&'static str] {
    match kind {
        FaultKind::Crash => &[
            "crash api after shop.commit",
            "crash api before kafka.publish#2 for 1m",
            "crash shop when api calls shop.commit",
            "crash shop after api calls shop.commit",
            "crash shop while relay waits after shop.select:outbox",
            "crash api after shop.update:stock unnoticed for 1h",
        ],
        FaultKind::LoseRequest => &["lose-request api shop.insert:payments"],
        FaultKind::LoseResponse => &["lose-response api shop.commit"],
        FaultKind::Delay => {
            &["delay api shop.commit for 40s", "delay api after shop.commit for 1s"]
        }
        FaultKind::Pause => &["pause relay-1 before kafka.publish for 1m"],
        FaultKind::Duplicate => {
            &["duplicate reporting kafka.poll", "duplicate orders stock.reserve 1s later"]
        }
        FaultKind::Outage => &["outage kafka when relay calls kafka.publish for 5m"],
        FaultKind::Partition => &[
            "partition api and shop when api calls shop.commit for 40s",
            "partition shop to api when api calls shop.commit for 40s",
        ],
        FaultKind::Rebalance => &["rebalance reporting when reporting calls stats.commit"],
        FaultKind::Disconnect => &[
            "disconnect api after shop.begin",
            "disconnect api while api waits after shop.begin",
            "disconnect api when customer calls api.call",
        ],
        FaultKind::Reset => &[
            "reset relay to shop when relay calls kafka.publish",
            "reset relay to shop#2 while relay waits after shop.select",
        ],
        FaultKind::HttpError => &[
            "http-error api bank.charge with 429",
            "http-error api after bank.charge with 502",
            "http-error api bank.charge with 504 landing 40s later",
            "http-error api bank.charge with 500 landing 1h later",
        ],
        FaultKind::Terminate => &[
            "terminate relay before kafka.publish",
            "terminate api after customer calls api.call",
            "terminate relay while relay waits after shop.select:outbox",
        ],
        FaultKind::Reverse => &["reverse payer bank.payout 1h later"],
        FaultKind::Skew => &["skew relay-2 ahead by 1m", "skew relay behind by 500ms"],
    }
}
