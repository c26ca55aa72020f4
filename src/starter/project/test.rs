#[test]
fn every_order_reaches_reporting_once() {
    starter::orders().assert_holds();
}
