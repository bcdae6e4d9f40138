//! From libfabric's tables of C functions to Rust's functions.
//!
//! [`entry`] makes an entry of a table out of a function with typed arguments. The types here stand for
//! pointers that a program has passed to libfabric. All that they do rests on libfabric's contract: each
//! pointer is to what the manual says, for as long as it says.

use std::ffi::{c_char, c_int, c_void};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use messages::Buffer;

use crate::sys::*;

/// The error is one of libfabric's numbers.
pub type Result<T> = std::result::Result<T, u32>;
/// What a program knows an object or an operation by.
pub type UserContext = *mut c_void;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn ensure(holds: bool, error: u32) -> Result<()> {
    if holds { Ok(()) } else { Err(error) }
}

pub trait FromC<Raw> {
    /// # Safety
    ///
    /// `raw` must be an argument of a libfabric call that the manual allows, and `Self` its type there.
    unsafe fn from_c(raw: Raw) -> Self;
}

impl<T: Copy> FromC<T> for T {
    unsafe fn from_c(raw: T) -> T {
        raw
    }
}

/// An argument that this provider has no use for.
pub struct Unused;

impl<Raw> FromC<Raw> for Unused {
    unsafe fn from_c(_: Raw) -> Self {
        Self
    }
}

/// Some items of the program's, or one. Another argument says how many.
pub struct Items<T>(*mut T);

/// A place for a result.
pub type Out<T> = Items<T>;

impl<T> Items<T> {
    pub fn get(&self) -> Result<&T> {
        self.slice(1)?.first().ok_or(FI_EINVAL)
    }

    pub fn slice(&self, count: usize) -> Result<&[T]> {
        let start =
            NonNull::new(self.0).or((count == 0).then(NonNull::dangling)).ok_or(FI_EINVAL)?;
        // SAFETY: the program has passed that many.
        Ok(unsafe { std::slice::from_raw_parts(start.as_ptr(), count) })
    }

    /// A place that the program has left out takes nothing.
    pub fn set_nth(&self, nth: usize, value: T) {
        if let Some(start) = NonNull::new(self.0) {
            // SAFETY: the program has made room for that many.
            unsafe { start.add(nth).write_unaligned(value) };
        }
    }

    pub fn set(&self, value: T) {
        self.set_nth(0, value);
    }

    /// For a `void *`, whose type another argument gives.
    pub fn cast<U>(&self) -> Items<U> {
        Items(self.0.cast())
    }

    /// For a pointer inside an argument.
    pub fn within(pointer: *const T) -> Self {
        Self(pointer.cast_mut())
    }
}

/// The start of a buffer.
pub type Bytes = Items<c_void>;

impl Bytes {
    /// The program leaves it alone until its operation completes.
    pub fn span(&self, len: usize) -> Result<Span> {
        ensure(len <= isize::MAX as usize, FI_EMSGSIZE)?;
        Ok(Span::Lent(
            NonNull::new(self.0.cast()).or((len == 0).then(NonNull::dangling)).ok_or(FI_EINVAL)?,
            len,
        ))
    }

    /// Writes as much of `value` as `room` allows, and puts its whole length there. Says whether it all fitted.
    pub fn fill(&self, room: &Out<usize>, value: &[u8]) -> Result<bool> {
        let len = value.len().min(*room.get()?);
        self.span(len)?.bytes_mut().copy_from_slice(&value[..len]);
        room.set(value.len());
        Ok(len == value.len())
    }
}

/// A buffer of an operation.
#[derive(Clone)]
pub enum Span {
    Lent(NonNull<u8>, usize),
    /// For an operation whose caller may use its own again at once.
    Copied(Arc<[u8]>),
}

impl Span {
    pub const EMPTY: Self = Self::Lent(NonNull::dangling(), 0);

    pub fn start(&self) -> *mut c_void {
        match self {
            Self::Lent(start, _) => start.as_ptr().cast(),
            Self::Copied(_) => std::ptr::null_mut(),
        }
    }

    /// The one buffer of a vector, which may also have none.
    pub fn of_vector(vector: &Items<iovec>, count: usize) -> Result<Self> {
        match vector.slice(count)? {
            [] => Ok(Self::EMPTY),
            [only] => Bytes::within(only.iov_base).span(only.iov_len),
            _ => Err(FI_EINVAL),
        }
    }
}

impl Buffer for Span {
    #[inline]
    fn bytes(&self) -> impl Deref<Target = [u8]> {
        match self {
            // SAFETY: the program has lent it for as long as its operation or its region lasts.
            Self::Lent(start, len) => unsafe { std::slice::from_raw_parts(start.as_ptr(), *len) },
            Self::Copied(bytes) => &**bytes,
        }
    }

    #[inline]
    fn bytes_mut(&self) -> impl DerefMut<Target = [u8]> {
        let Self::Lent(start, len) = self else { unreachable!("only what is sent is copied") };
        // SAFETY: as for reading. An endpoint borrows one buffer at a time, under its domain's lock.
        unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), *len) }
    }
}

/// What a program has a handle on. `F` is libfabric's structure for it, which begins with a [`fid`].
#[repr(C)]
pub struct Object<F, T> {
    pub head: F,
    pub inner: T,
}

impl<F, T> Deref for Object<F, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<F, T> Object<F, T> {
    /// Gives it to the program, which has it until it calls [`close`].
    pub fn open(head: F, inner: T, out: &Out<*mut F>) -> *mut fid {
        let object = Box::into_raw(Box::new(Self { head, inner }));
        out.set(object.cast());
        object.cast()
    }

    /// The object that a program names with `handle`, if that is of `class`.
    pub fn of<'a>(handle: *const fid, class: u32) -> Option<&'a Self> {
        let is_of_class =
            Items::within(handle).get().is_ok_and(|handle| handle.fclass == class as usize);
        // SAFETY: it is open, and this provider has one type for each class.
        is_of_class.then(|| unsafe { &*handle.cast() })
    }
}

/// An object that the program is closing.
pub struct Closing<O>(*mut O);

impl<O> Closing<O> {
    /// Frees it, unless `release` refuses.
    pub fn close(self, release: impl FnOnce(&O) -> Result<()>) -> Result<()> {
        // SAFETY: `Object::open` made it, and the program uses it no more once this has succeeded.
        unsafe { release(&*self.0).map(|()| drop(Box::from_raw(self.0))) }
    }
}

impl<O> FromC<*mut fid> for Closing<O> {
    unsafe fn from_c(raw: *mut fid) -> Self {
        Self(raw.cast())
    }
}

macro_rules! from_pointers {
    ($($kind:tt)*) => {$(
        impl<T> FromC<*$kind T> for Items<T> {
            unsafe fn from_c(raw: *$kind T) -> Self {
                Self(raw as *mut T)
            }
        }

        impl<Raw, F, T> FromC<*$kind Raw> for &Object<F, T> {
            unsafe fn from_c(raw: *$kind Raw) -> Self {
                // SAFETY: libfabric found this function in that object's own table.
                unsafe { &*raw.cast() }
            }
        }
    )*};
}
from_pointers!(const mut);

pub trait IntoC<Raw> {
    fn into_c(self) -> Raw;
}

macro_rules! into_c {
    ($($raw:ty),*) => {$(
        impl IntoC<$raw> for Result<usize> {
            fn into_c(self) -> $raw {
                self.map_or_else(|error| -(error as $raw), |count| count as $raw)
            }
        }

        impl IntoC<$raw> for Result<()> {
            fn into_c(self) -> $raw {
                self.map(|()| 0).into_c()
            }
        }
    )*};
}
into_c!(c_int, isize);

impl IntoC<u64> for u64 {
    fn into_c(self) -> u64 {
        self
    }
}

impl IntoC<*const c_char> for *const c_char {
    fn into_c(self) -> Self {
        self
    }
}

/// A Rust function of `Arguments` that can stand in for the C function `C`.
pub trait Entry<Arguments, C> {
    const FUNCTION: C;
}

/// A C function that can say that it is not implemented.
pub trait Optional {
    const ABSENT: Self;
}

macro_rules! entries {
    () => {};
    ($first:ident $first_raw:ident $($argument:ident $raw:ident)*) => {
        entries!(@ $first $first_raw $($argument $raw)*);
        entries!($($argument $raw)*);
    };
    (@ $($argument:ident $raw:ident)*) => {
        #[allow(non_snake_case, reason = "each value has the name of its type")]
        impl<Function, Output, Returned, $($argument, $raw),*> Entry<($($argument,)*), unsafe extern "C" fn($($raw),*) -> Returned> for Function
        where
            Function: Fn($($argument),*) -> Output + Copy,
            Output: IntoC<Returned>,
            $($argument: FromC<$raw>),*
        {
            const FUNCTION: unsafe extern "C" fn($($raw),*) -> Returned = {
                unsafe extern "C" fn call<Function: Fn($($argument),*) -> Output, Output: IntoC<Returned>, Returned, $($argument: FromC<$raw>, $raw),*>($($raw: $raw),*) -> Returned {
                    // SAFETY: `entry` was given such a function, and has checked that it has no bytes. The
                    // arguments are those of a libfabric call.
                    unsafe { NonNull::<Function>::dangling().as_ref()($($argument::from_c($raw)),*) }.into_c()
                }
                call::<Function, Output, Returned, $($argument, $raw),*>
            };
        }

        impl<Returned, $($raw),*> Optional for unsafe extern "C" fn($($raw),*) -> Returned
        where
            Result<()>: IntoC<Returned>,
        {
            const ABSENT: Self = {
                unsafe extern "C" fn absent<Returned, $($raw),*>($(_: $raw),*) -> Returned
                where
                    Result<()>: IntoC<Returned>,
                {
                    Result::<()>::Err(FI_ENOSYS).into_c()
                }
                absent::<Returned, $($raw),*>
            };
        }
    };
}
entries!(A RA B RB C RC D RD E RE F RF G RG H RH I RI J RJ K RK L RL M RM N RN O RO P RP);

/// The entry of a table for a function that captures nothing.
pub fn entry<Arguments, C, Function: Entry<Arguments, C>>(_: Function) -> Option<C> {
    const { assert!(size_of::<Function>() == 0) };
    Some(Function::FUNCTION)
}

/// libfabric calls most entries without looking, so none may be null.
pub fn absent<C: Optional>() -> Option<C> {
    Some(C::ABSENT)
}

/// A pointer to a table of functions, which is made once. Entries that a later libfabric adds are null.
macro_rules! table {
    ($kind:ident { $($name:ident: $function:expr,)* } $(, without $($absent:ident)*)?) => {{
        #[allow(clippy::needless_update, reason = "a later libfabric has more entries")]
        static TABLE: std::sync::LazyLock<$kind> = std::sync::LazyLock::new(|| $kind {
            size: size_of::<$kind>(),
            $($name: $crate::ffi::entry($function),)*
            $($($absent: $crate::ffi::absent(),)*)?
            ..Default::default()
        });
        std::ptr::from_ref::<$kind>(&TABLE).cast_mut()
    }};
}
pub(crate) use table;

/// The start of an object of `class`.
pub fn head(class: u32, context: UserContext, ops: *mut fi_ops) -> fid {
    fid { fclass: class as usize, context, ops }
}
