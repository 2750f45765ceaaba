//! One test, since the total belongs to the whole process.

use std::alloc::System;

use lakewarden_meter::{Account, Metered};

#[global_allocator]
static ALLOCATOR: Metered<System> = Metered(System);

fn block(account: &Account, bytes: usize) -> Vec<u8> {
    let _entered = account.enter();
    vec![7; bytes]
}

#[test]
fn a_block_counts_for_its_account_until_either_ends() {
    let [ann, also_ann, bob] = ["ann", "ann", "bob"].map(Account::open);
    let [first, second, mut third] =
        [(&ann, 3_000), (&also_ann, 3_001), (&bob, 5_000)].map(|(it, bytes)| block(it, bytes));
    let _nobodys = vec![0_u8; 9_000];
    assert_eq!((Account::total(), ann.of_owner().bytes), (11_001, 6_001));
    assert_eq!([&ann, &bob].map(|account| account.of_owner().most), [6_001; 2]);

    std::thread::spawn(|| drop(first)).join().unwrap();
    assert_eq!((ann.bytes(), ann.of_owner().most), (0, 5_000));

    // It crosses the smallest size that counts in both directions, and keeps its bytes.
    let entered = bob.enter();
    for (size, counted) in [(1_024, 1_024), (1_023, 0), (10, 0), (70_000, 70_000)] {
        third.reserve_exact(size - size.min(third.len()));
        third.resize(size, 7);
        third.shrink_to_fit();
        assert!(bob.bytes() == counted && third.iter().all(|byte| *byte == 7), "{size}: {}", bob.bytes());
    }
    drop(entered);

    // The next user of a slot is not refunded for the last one's blocks.
    drop(also_ann);
    let eve = Account::open("eve");
    let _held = block(&eve, 4_000);
    drop(second);
    assert_eq!((eve.bytes(), Account::total()), (4_000, 74_000));
}
