// A techmap rule for yosys, which gives each unsigned comparison the least logic on an ECP5.
//
// Left alone, yosys runs a carry chain along the wider operand, even against a constant, and for `>` and `<=`
// it adds a test for equality.
(* techmap_celltype = "$lt $le $gt $ge" *)
module comparison (A, B, Y);
  parameter A_SIGNED = 0, B_SIGNED = 0, A_WIDTH = 1, B_WIDTH = 1, Y_WIDTH = 1;
  parameter _TECHMAP_CELLTYPE_ = "", _TECHMAP_CONSTMSK_A_ = 0, _TECHMAP_CONSTMSK_B_ = 0;
  input [A_WIDTH-1:0] A;
  input [B_WIDTH-1:0] B;
  output [Y_WIDTH-1:0] Y;
  wire _TECHMAP_FAIL_ = A_SIGNED;

  localparam WIDE = A_WIDTH > B_WIDTH ? A_WIDTH : B_WIDTH;
  localparam NARROW = A_WIDTH > B_WIDTH ? B_WIDTH : A_WIDTH;
  localparam CHAIN = NARROW + NARROW % 2;  // A carry cell takes two bits.
  localparam SWAPPED = _TECHMAP_CELLTYPE_ == "$gt" || _TECHMAP_CELLTYPE_ == "$le";
  localparam NEGATED = _TECHMAP_CELLTYPE_ == "$ge" || _TECHMAP_CELLTYPE_ == "$le";

  wire [WIDE-1:0] a = SWAPPED ? B : A, b = SWAPPED ? A : B;
  wire low_less;
  wire less = ~|(a >> NARROW) & (|(b >> NARROW) | low_less);
  assign Y = NEGATED ? !less : less;

  genvar i;
  generate
    if (&_TECHMAP_CONSTMSK_A_ || &_TECHMAP_CONSTMSK_B_ || NARROW <= 4) begin
      wire [NARROW:0] borrow;
      assign borrow[0] = 0;
      for (i = 0; i < NARROW; i = i + 1) assign borrow[i+1] = ~a[i] & b[i] | (~a[i] | b[i]) & borrow[i];
      assign low_less = borrow[NARROW];
    end else begin
      wire [CHAIN-1:0] low_a = a[NARROW-1:0], low_b = b[NARROW-1:0], unlike, difference, carry;
      \$alu #(.A_SIGNED(0), .B_SIGNED(0), .A_WIDTH(CHAIN), .B_WIDTH(CHAIN), .Y_WIDTH(CHAIN)) subtraction (
        .A(low_a), .B(low_b), .CI(1'b1), .BI(1'b1), .X(unlike), .Y(difference), .CO(carry)
      );
      assign low_less = ~carry[CHAIN-1];
    end
  endgenerate
endmodule
