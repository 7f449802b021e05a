pub struct TakeOver;
