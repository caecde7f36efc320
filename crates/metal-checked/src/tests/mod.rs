//! Kernels run on the checked device.

mod faults;
mod semantics;
pub mod shortcuts;
mod strict;

use bedplate_base::error::{ErrorKind, Result};
use bedplate_metal_language::{Binding, Launch, Source};

use crate::Program;

/// Runs the kernel `k` of `source` with one buffer, and gives the buffer back.
fn run_source(
    source: &str,
    groups: [u32; 3],
    threads: [u32; 3],
    words: &[i32],
) -> Result<Vec<i32>> {
    let mut words = words.to_vec();
    Program::compile(&Source::new(source)?, "k")?.run(&Launch {
        buffers: &[Binding::new(bytemuck::cast_slice_mut(&mut words))],
        scalars: &[],
        groups,
        threads,
    })?;
    Ok(words)
}

/// `helpers`, then a kernel with the buffer `a`, the group `g` and the thread `t`.
///
/// With one line of helpers at most, `body` starts on line 2.
fn kernel(helpers: &str, body: &str) -> String {
    let body = body.replace("BARRIER", "threadgroup_barrier(mem_flags::mem_threadgroup)");
    let body = body.replace("SIMD_SYNC", "simdgroup_barrier(mem_flags::mem_threadgroup)");
    format!(
        "{helpers} kernel void k(device int* a [[buffer(0)]], uint g [[threadgroup_position_in_grid]], \
         uint t [[thread_index_in_threadgroup]]) {{\n{body}\n}}"
    )
}

/// Runs one group on a buffer that holds 0, 1, 2 and so on, one for each thread and 64 at least.
fn run(threads: u32, body: &str) -> Result<Vec<i32>> {
    let words: Vec<i32> = (0..threads.max(64) as i32).collect();
    run_source(&kernel("", body), [1; 3], [threads, 1, 1], &words)
}

#[track_caller]
fn assert_fault(threads: u32, body: &str, expected: &[&str]) {
    let error = run(threads, body).expect_err(body);
    assert_eq!(error.kind(), ErrorKind::KernelFault, "{error}");
    for part in expected {
        assert!(error.message().contains(part), "no {part:?} in: {error}");
    }
}

#[track_caller]
fn assert_each_thread(threads: u32, body: &str, expected: impl Fn(i32) -> i32) {
    let found = run(threads, body).unwrap_or_else(|error| panic!("{error}"));
    let expected: Vec<i32> = (0..threads as i32).map(expected).collect();
    assert_eq!(found[..threads as usize], expected, "{body}");
}

#[test]
fn damaged_source_is_refused_or_loads() {
    let source = kernel(
        "struct P { int n ; half2 v [ 2 ] ; } ; constant short T [ ] = { 1 , 2 } ;
         thread int * f ( thread int * p , const thread P & q ) { return q . n ? p + 1 : p ; }",
        "P p = { 1 , { } } ; int x [ 2 ] = { T [ t ] } ; threadgroup float s [ 64 ] ; simdgroup_float8x8 m [ 2 ] ;
         for ( auto i = 0 ; i < 3 && * f ( x , p ) ; ++ i ) { if ( ! i ) continue ; p . v [ i ] . yx += half2 ( 1.5h * i ) ; }
         do { * ( device int4 * ) ( a - g ) = as_type < int4 > ( select ( float4 ( t ) , - 1.0f , true ) ) >> 1 ; break ; } while ( 1 ) ;
         simdgroup_load ( m [ 0 ] , & s [ 0 ] , 8 ) ; m [ 1 ] = m [ 0 ] ; a [ 0 ] = simd_sum ( ~ sizeof ( bool ) % t ) ;",
    );
    let words: Vec<&str> = source.split_whitespace().collect();
    Program::compile(&Source::new(&source).unwrap(), "k")
        .map(drop)
        .unwrap();
    let mut random = rand_mt::Mt::new(7);
    let mut any_word = || random.next_u32() as usize % words.len();
    let mut accepted = 0;
    for _ in 0..1500 {
        let mut damaged = words.clone();
        let (place, other) = (any_word(), words[any_word()]);
        // Like for like gets past the parser more often.
        let is_word = |text: &str| text.starts_with(char::is_alphanumeric);
        damaged[place] = if is_word(other) == is_word(words[place]) {
            other
        } else {
            ""
        };
        match Program::compile(&Source::new(damaged.join(" ")).unwrap(), "k") {
            Ok(_) => accepted += 1,
            Err(error) => assert_eq!(error.kind(), ErrorKind::Compile, "{error}"),
        }
    }
    assert!((50..1000).contains(&accepted), "{accepted}");
}
