// Command saga runs one of the three services of an order saga.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"os"

	"github.com/jackc/pgx/v4/pgxpool"
)

const usage = "usage: saga orders|stock|payments PORT"

// order is the body of every request.
type order struct {
	ID     int64  `json:"id"`
	Item   string `json:"item"`
	Amount int64  `json:"amount"`
}

// errCompensated rejects a step that arrives after its compensation.
var errCompensated = errors.New("the step is already compensated")

// handlePost registers handler for POST requests to path.
func handlePost(path string, handler func(order) error) {
	http.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		var body order
		if r.Method != http.MethodPost {
			http.Error(w, "expected method POST", http.StatusMethodNotAllowed)
		} else if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		} else if err := handler(body); errors.Is(err, errCompensated) {
			http.Error(w, err.Error(), http.StatusConflict)
		} else if err != nil {
			log.Printf("POST %s for order %d: %v", path, body.ID, err)
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal(usage)
	}
	config, err := pgxpool.ParseConfig(os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatalf("invalid DATABASE_URL: %v", err)
	}
	config.MaxConns = 2
	config.LazyConnect = true
	pool, err := pgxpool.ConnectConfig(context.Background(), config)
	if err != nil {
		log.Fatalf("cannot create the connection pool: %v", err)
	}

	switch os.Args[1] {
	case "orders":
		startOrchestrator(pool)
	case "stock":
		registerStockRoutes(pool)
	case "payments":
		registerPaymentRoutes(pool)
	default:
		log.Fatal(usage)
	}
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[2], nil))
}
