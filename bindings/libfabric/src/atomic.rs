//! Atomic operations on a peer's memory. They are atomic among all that reach it through its domain.

use messages::{Arithmetic, Buffer, Datatype, MAX_ATOMIC_BYTES, Operator, Request, Target};

use crate::endpoint::EndpointObject as Ep;
use crate::ffi::{Bytes, Items, Out, Result, Span, Unused, UserContext, ensure, table};
use crate::sys::*;
use crate::transfer::{Call, keep};

/// Some numbers of the program's.
pub struct Numbers(pub Bytes, pub usize);

impl Numbers {
    pub fn of_vector(vector: &Items<fi_ioc>, count: usize) -> Result<Self> {
        let [only] = vector.slice(count)? else { return Err(FI_EINVAL) };
        Ok(Self(Bytes::within(only.addr), only.count))
    }

    pub fn span(&self, datatype: Datatype) -> Result<Span> {
        self.0.span(self.1.saturating_mul(datatype.size()))
    }
}

pub fn datatype(number: fi_datatype) -> Result<Datatype> {
    Datatype::from_repr(number as usize).ok_or(FI_EOPNOTSUPP)
}

pub fn arithmetic(kind: fi_datatype, operator: fi_op) -> Result<Arithmetic> {
    let arithmetic = Arithmetic {
        datatype: datatype(kind)?,
        operator: Operator::from_repr(operator as usize).ok_or(FI_EOPNOTSUPP)?,
    };
    ensure(arithmetic.is_defined(), FI_EOPNOTSUPP).map(|()| arithmetic)
}

/// The same for a call of the kind that `flags` name, as in `fi_query_atomic`.
fn allowed(kind: fi_datatype, operator: fi_op, flags: u64) -> Result<Arithmetic> {
    let arithmetic = arithmetic(kind, operator)?;
    let is_allowed = match flags & (FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC | FI_TAGGED) {
        0 => !arithmetic.operator.compares() && arithmetic.operator != Operator::Read,
        FI_FETCH_ATOMIC => !arithmetic.operator.compares(),
        FI_COMPARE_ATOMIC => arithmetic.operator.compares(),
        _ => false,
    };
    ensure(is_allowed, FI_EOPNOTSUPP).map(|()| arithmetic)
}

pub fn query(
    _: Unused,
    kind: fi_datatype,
    operator: fi_op,
    out: Out<fi_atomic_attr>,
    flags: u64,
) -> Result<()> {
    let size = allowed(kind, operator, flags)?.datatype.size();
    out.set(fi_atomic_attr { count: MAX_ATOMIC_BYTES / size, size });
    Ok(())
}

fn validate<const FLAGS: u64>(
    _: Unused,
    kind: fi_datatype,
    operator: fi_op,
    count: Out<usize>,
) -> Result<()> {
    allowed(kind, operator, FLAGS)
        .map(|arithmetic| count.set(MAX_ATOMIC_BYTES / arithmetic.datatype.size()))
}

/// What is done where.
struct Order(u64, u64, fi_datatype, fi_op);

fn start(
    ep: &Ep,
    [operand, compare, result]: [Option<Numbers>; 3],
    Order(address, key, kind, operator): Order,
    call: Call,
) -> Result<()> {
    let form = if compare.is_some() {
        FI_COMPARE_ATOMIC
    } else {
        result.as_ref().map_or(0, |_| FI_FETCH_ATOMIC)
    };
    let arithmetic = allowed(kind, operator, form)?;
    let span =
        |numbers: Option<Numbers>| numbers.map(|it| it.span(arithmetic.datatype)).transpose();
    let (operand, compare, result) = (
        span(operand.filter(|_| arithmetic.operator != Operator::Read))?,
        span(compare)?,
        span(result)?,
    );
    let lens: Vec<_> = [&operand, &compare, &result]
        .into_iter()
        .flatten()
        .map(|span| span.bytes().len())
        .collect();
    let (len, target) = (lens[0], Target { key, address });
    ensure(lens.iter().all(|&other| other == len), FI_EINVAL)?;
    ensure(len <= MAX_ATOMIC_BYTES, FI_EMSGSIZE)?;
    ep.submit(call, FI_ATOMIC | if result.is_some() { FI_READ } else { FI_WRITE }, |flags| {
        let spans: Vec<_> = operand
            .into_iter()
            .chain(compare)
            .map(|span| keep(span, flags))
            .collect::<Result<_>>()?;
        Ok(move || {
            let operands = spans.iter().flat_map(|span| span.bytes().to_vec()).collect();
            Request::Atomic { operands, len, target, data: call.data, arithmetic, result }
        })
    })
}

fn start_message(
    ep: &Ep,
    it: &fi_msg_atomic,
    compare: Option<Numbers>,
    result: Option<Numbers>,
    flags: u64,
) -> Result<()> {
    ensure(it.rma_iov_count == 1, FI_EINVAL)?;
    let (remote, operand) = (
        *Items::within(it.rma_iov).get()?,
        (it.op != FI_ATOMIC_READ)
            .then(|| Numbers::of_vector(&Items::within(it.msg_iov), it.iov_count)),
    );
    start(
        ep,
        [operand.transpose()?, compare, result],
        Order(remote.addr, remote.key, it.datatype, it.op),
        Call::given(it.addr, it.context, it.data, flags),
    )
}

pub fn functions() -> *mut fi_ops_atomic {
    type Vector = Items<fi_ioc>;
    type Message = Items<fi_msg_atomic>;
    fn some(start: Bytes, count: usize) -> Option<Numbers> {
        Some(Numbers(start, count))
    }
    fn listed(vector: Vector, count: usize) -> Result<Option<Numbers>> {
        Numbers::of_vector(&vector, count).map(Some)
    }
    table!(fi_ops_atomic {
        write: |ep: &Ep,
                operand: Bytes,
                count: usize,
                _: Unused,
                peer: u64,
                address: u64,
                key: u64,
                kind: u32,
                operator: u32,
                context: UserContext| {
            start(
                ep,
                [some(operand, count), None, None],
                Order(address, key, kind, operator),
                Call::usual(peer, context),
            )
        },
        writev: |ep: &Ep,
                 operand: Vector,
                 _: Unused,
                 count: usize,
                 peer: u64,
                 address: u64,
                 key: u64,
                 kind: u32,
                 operator: u32,
                 context: UserContext| {
            start(
                ep,
                [listed(operand, count)?, None, None],
                Order(address, key, kind, operator),
                Call::usual(peer, context),
            )
        },
        writemsg: |ep: &Ep, message: Message, flags: u64| start_message(
            ep,
            message.get()?,
            None,
            None,
            flags
        ),
        inject: |ep: &Ep,
                 operand: Bytes,
                 count: usize,
                 peer: u64,
                 address: u64,
                 key: u64,
                 kind: u32,
                 operator: u32| {
            start(
                ep,
                [some(operand, count), None, None],
                Order(address, key, kind, operator),
                Call::injected(peer),
            )
        },
        readwrite: |ep: &Ep,
                    operand: Bytes,
                    count: usize,
                    _: Unused,
                    result: Bytes,
                    _: Unused,
                    peer: u64,
                    address: u64,
                    key: u64,
                    kind: u32,
                    operator: u32,
                    context: UserContext| {
            start(
                ep,
                [some(operand, count), None, some(result, count)],
                Order(address, key, kind, operator),
                Call::usual(peer, context),
            )
        },
        readwritev: |ep: &Ep,
                     operand: Vector,
                     _: Unused,
                     count: usize,
                     result: Vector,
                     _: Unused,
                     results: usize,
                     peer: u64,
                     address: u64,
                     key: u64,
                     kind: u32,
                     operator: u32,
                     context: UserContext| {
            let operand = if operator == FI_ATOMIC_READ { None } else { listed(operand, count)? };
            start(
                ep,
                [operand, None, listed(result, results)?],
                Order(address, key, kind, operator),
                Call::usual(peer, context),
            )
        },
        readwritemsg: |ep: &Ep,
                       message: Message,
                       result: Vector,
                       _: Unused,
                       results: usize,
                       flags: u64| start_message(
            ep,
            message.get()?,
            None,
            listed(result, results)?,
            flags
        ),
        compwrite: |ep: &Ep,
                    operand: Bytes,
                    count: usize,
                    _: Unused,
                    compare: Bytes,
                    _: Unused,
                    result: Bytes,
                    _: Unused,
                    peer: u64,
                    address: u64,
                    key: u64,
                    kind: u32,
                    operator: u32,
                    context: UserContext| {
            start(
                ep,
                [operand, compare, result].map(|it| some(it, count)),
                Order(address, key, kind, operator),
                Call::usual(peer, context),
            )
        },
        compwritev: |ep: &Ep,
                     operand: Vector,
                     _: Unused,
                     count: usize,
                     compare: Vector,
                     _: Unused,
                     compares: usize,
                     result: Vector,
                     _: Unused,
                     results: usize,
                     peer: u64,
                     address: u64,
                     key: u64,
                     kind: u32,
                     operator: u32,
                     context: UserContext| {
            start(
                ep,
                [listed(operand, count)?, listed(compare, compares)?, listed(result, results)?],
                Order(address, key, kind, operator),
                Call::usual(peer, context),
            )
        },
        compwritemsg: |ep: &Ep,
                       message: Message,
                       compare: Vector,
                       _: Unused,
                       compares: usize,
                       result: Vector,
                       _: Unused,
                       results: usize,
                       flags: u64| {
            start_message(
                ep,
                message.get()?,
                listed(compare, compares)?,
                listed(result, results)?,
                flags,
            )
        },
        writevalid: validate::<0>,
        readwritevalid: validate::<FI_FETCH_ATOMIC>,
        compwritevalid: validate::<FI_COMPARE_ATOMIC>,
    })
}
