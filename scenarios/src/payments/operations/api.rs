//! The API that the operations designs share.

use crashpoint::{Database, World};

use crate::payments::setting::{Api, Payment, require_stored};

/// Declares an API that only inserts each payment into the table `payments`.
pub(super) fn declare_api(world: &mut World, shop: Database) -> Api {
    let api = world.server("api", async move |cx, payment: Payment| {
        payment.record(&cx.db(shop)).await.map(drop)
    });
    require_stored(world, api, shop.rows("SELECT id FROM payments"))
}
