// Package guard runs a function one at a time across all your servers, under
// a leased lock in Redis.
//
//	order, err := guard.Do(ctx, "product::42", func(ctx context.Context) (Order, error) {
//		...
//	})
//
// The lock is renewed until the function returns, and released however it
// ends. If the lease is lost all the same, ctx is cancelled with the cause
// [ErrLost] before anyone else can enter. A process can be paused between
// looking at ctx and writing, so make writes that must not be late through
// [Lease.Commit], or check [Lease.Fence] where the data is.
//
// The lock on a key is the Redis string of that name, so a lock's key must
// not also be a data key. See [WithPrefix].
package guard
