    LDX #0
loop:
    LDA #1        ; the colour of pixel X
    STA $0200,X
    INX
    BNE loop
    BRK
