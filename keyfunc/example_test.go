package keyfunc_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/latchkey/latchkey/keyfunc"
)

func ExampleTemplate() {
	key := keyfunc.Template("cart::{header.X-Tenant:lower}::{query.cart}")

	r := httptest.NewRequest(http.MethodPost, "/checkout?cart=007", nil)
	r.Header.Set("X-Tenant", "Acme")
	fmt.Println(key.Keys(r))
	// Output: [cart::acme::7 cart::acme::007] <nil>
}

func ExamplePattern_Key() {
	product := keyfunc.Template("product::{id:int}")

	fmt.Println(product.Key("042"))
	_, err := product.Key("forty-two")
	fmt.Println(err)
	// Output:
	// product::42 <nil>
	// keyfunc: id is not an integer
}

func ExampleAll() {
	accounts := keyfunc.All(
		keyfunc.Template("account::{query.from:int}"),
		keyfunc.Template("account::{query.to:int}"),
	)

	fmt.Println(accounts.Keys(httptest.NewRequest(http.MethodPost, "/transfer?from=2&to=1", nil)))
	// Output: [account::2 account::1] <nil>
}

func ExampleFunc() {
	user := keyfunc.Template("user::{name:lower}")
	byLogin := keyfunc.Func(func(r *http.Request) (string, error) {
		name, _, _ := r.BasicAuth()
		return user.Key(name)
	})

	r := httptest.NewRequest(http.MethodPost, "/withdraw", nil)
	r.SetBasicAuth("Admin", "")
	fmt.Println(byLogin.Keys(r))
	// Output: [user::admin] <nil>
}
