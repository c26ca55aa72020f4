require "json"
require "net/http"
require "sidekiq"

class ReceiptJob
  include Sidekiq::Job

  def perform(order)
    headers = { "Content-Type" => "application/json", "Idempotency-Key" => order.to_s }
    Net::HTTP.post(URI("http://mail/receipts"), { order: order }.to_json, headers).value
  end
end
