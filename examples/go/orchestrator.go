package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/jackc/pgx/v4"
	"github.com/jackc/pgx/v4/pgxpool"
)

const (
	pollInterval = 5 * time.Second
	callTimeout  = 30 * time.Second
)

// orchestrator moves each order from pending to confirmed, or through cancelling to cancelled.
type orchestrator struct {
	pool                  *pgxpool.Pool
	client                http.Client
	stockURL, paymentsURL string
	isFixed               bool
}

func startOrchestrator(pool *pgxpool.Pool) {
	s := &orchestrator{
		pool:        pool,
		client:      http.Client{Timeout: callTimeout},
		stockURL:    os.Getenv("STOCK_URL"),
		paymentsURL: os.Getenv("PAYMENTS_URL"),
		isFixed:     os.Getenv("FIXED") == "1",
	}
	handlePost("/orders", s.createOrder)
	go s.pollSagas()
}

func (s *orchestrator) createOrder(o order) error {
	_, err := s.pool.Exec(context.Background(),
		"INSERT INTO orders (id, item, amount) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
		o.ID, o.Item, o.Amount)
	return err
}

// pollSagas runs new sagas, and also recovers those that a crash or an error interrupted.
func (s *orchestrator) pollSagas() {
	for {
		if err := s.advanceSaga(); err != nil {
			if !errors.Is(err, pgx.ErrNoRows) {
				log.Printf("cannot advance a saga: %v", err)
			}
			time.Sleep(pollInterval)
		}
	}
}

// advanceSaga moves one unfinished saga to its next state, or returns pgx.ErrNoRows.
func (s *orchestrator) advanceSaga() error {
	var o order
	var state string
	err := s.pool.QueryRow(context.Background(), `
		SELECT id, item, amount, state FROM orders
		WHERE state IN ('pending', 'cancelling') ORDER BY id LIMIT 1`,
	).Scan(&o.ID, &o.Item, &o.Amount, &state)
	if err != nil {
		return err
	}
	if state == "cancelling" {
		if err := s.compensateSteps(o); err != nil {
			return err
		}
		return s.updateState(o, state, "cancelled")
	}
	if err := s.executeSteps(o); err != nil {
		log.Printf("cancelling order %d: %v", o.ID, err)
		return s.updateState(o, state, "cancelling")
	}
	return s.updateState(o, state, "confirmed")
}

func (s *orchestrator) executeSteps(o order) error {
	if err := s.postOrder(s.stockURL+"/reserve", o); err != nil {
		return err
	}
	return s.postOrder(s.paymentsURL+"/charge", o)
}

func (s *orchestrator) compensateSteps(o order) error {
	// BUG: without the refund, this assumes that a failed call to /charge had no effect.
	if s.isFixed {
		if err := s.postOrder(s.paymentsURL+"/refund", o); err != nil {
			return err
		}
	}
	return s.postOrder(s.stockURL+"/release", o)
}

// updateState is a compare-and-set, so a delayed update cannot reverse a later decision.
func (s *orchestrator) updateState(o order, expected, next string) error {
	_, err := s.pool.Exec(context.Background(),
		"UPDATE orders SET state = $3 WHERE id = $1 AND state = $2", o.ID, expected, next)
	return err
}

// postOrder sends o to url. After an error, the request may or may not have taken effect.
func (s *orchestrator) postOrder(url string, o order) error {
	body, err := json.Marshal(o)
	if err != nil {
		return err
	}
	response, err := s.client.Post(url, "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("POST %s: status %d", url, response.StatusCode)
	}
	return nil
}
