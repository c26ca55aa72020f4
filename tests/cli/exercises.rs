//! Each unsolved exercise violates its expected invariant, and each solution holds.

macro_rules! exercises {
    ($($name:ident: $invariant:literal,)+) => {$(
        mod $name {
            mod unsolved {
                include!(concat!("../../src/starter/exercises/unsolved/", stringify!($name), ".rs"));
                include!(concat!("../../src/starter/exercises/scenarios/", stringify!($name), ".rs"));
            }

            mod solved {
                include!(concat!("../../src/starter/exercises/solved/", stringify!($name), ".rs"));
                include!(concat!("../../src/starter/exercises/scenarios/", stringify!($name), ".rs"));
            }

            #[test]
            fn unsolved_fails_and_solution_holds() {
                unsolved::scenario().assert_breaks($invariant);
                let check = solved::scenario().check(&Default::default()).unwrap();
                assert_eq!(check.verdict, crashpoint::Verdict::Holds, "{:?}", check.failure.map(|run| run.story()));
            }
        }
    )+};
}

exercises! {
    e1_outbox: "no-lost-intents",
    e2_relay: "no-lost-intents",
    e3_inbox: "no-lost-intents",
    e4_payout: "no-duplicate-effects",
    e5_accepted: "acked-means-done",
    e6_tombstone: "balanced-compensations",
}
