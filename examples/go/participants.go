package main

import (
	"context"

	"github.com/jackc/pgx/v4/pgxpool"
)

// Each step and each compensation is one idempotent upsert. A compensation that precedes its step
// inserts a tombstone, which prevents the step from taking effect.

func registerStockRoutes(pool *pgxpool.Pool) {
	handlePost("/reserve", func(o order) error {
		return applyStep(pool, `
			INSERT INTO reservations (order_id, item, reserved_at) VALUES ($1, $2, now())
			ON CONFLICT (order_id) DO UPDATE SET item = reservations.item
			WHERE reservations.released_at IS NULL`, o.ID, o.Item)
	})
	handlePost("/release", func(o order) error {
		_, err := pool.Exec(context.Background(), `
			INSERT INTO reservations (order_id, released_at) VALUES ($1, now())
			ON CONFLICT (order_id) DO UPDATE SET released_at = now()
			WHERE reservations.released_at IS NULL`, o.ID)
		return err
	})
}

func registerPaymentRoutes(pool *pgxpool.Pool) {
	handlePost("/charge", func(o order) error {
		return applyStep(pool, `
			INSERT INTO charges (order_id, amount, charged_at) VALUES ($1, $2, now())
			ON CONFLICT (order_id) DO UPDATE SET amount = charges.amount
			WHERE charges.refunded_at IS NULL`, o.ID, o.Amount)
	})
	handlePost("/refund", func(o order) error {
		_, err := pool.Exec(context.Background(), `
			INSERT INTO charges (order_id, refunded_at) VALUES ($1, now())
			ON CONFLICT (order_id) DO UPDATE SET refunded_at = now()
			WHERE charges.refunded_at IS NULL`, o.ID)
		return err
	})
}

// applyStep executes upsert, and returns errCompensated if it affects no row.
func applyStep(pool *pgxpool.Pool, upsert string, arguments ...any) error {
	tag, err := pool.Exec(context.Background(), upsert, arguments...)
	if err == nil && tag.RowsAffected() == 0 {
		return errCompensated
	}
	return err
}
